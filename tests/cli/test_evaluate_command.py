import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import homogeneity_score

from kmassets import Codebook, KmassetsError, evaluate, fit, label

BY_NAME = "--speaker-pattern", r"\d_(\w+)_"


def test_fairseqs_figures(kmassets, data):
    labels = data / "fairseq/speechlm/hidden_unit/train_sample100.km"
    arguments = "evaluate", labels, "--reference", data / "fairseq/speechlm/phone_unit/train_sample100.phn"
    figures = json.loads(kmassets(*arguments, "--upsample", 2, "--json"))
    assert [round(figures[key], 4) for key in ("pnmi", "phone_purity", "cluster_purity")] == [0.6929, 0.5959, 0.1878]
    assert "0.6929" in kmassets(*arguments, "--upsample", 2)
    assert "--upsample 2" in kmassets(*arguments, fails=True)


def test_receipts_give_the_rate_and_speakers_until_the_labels_are_edited(kmassets, data):
    kmassets("fit", data / "speech/fsdd", "-k", 8, "-o", "m.npz", "--effort", "quick")
    kmassets("label", data / "speech/fsdd", "--model", "m.npz", "-o", "made", "--shards", 2, *BY_NAME)
    shutil.move("made", "out")
    lines = [line.split() for line in Path("out/train.km").read_text().splitlines()]
    names = [row.split("_")[1] for row in Path("out/train.tsv").read_text().splitlines()[1:]]
    expected = homogeneity_score(np.repeat(names, list(map(len, lines))), np.concatenate(lines))
    figures = json.loads(kmassets("evaluate", "out/train.km", "--json"))
    assert (figures["rate"], figures["speakers"], figures["speaker_nmi"]) == (100, 6, pytest.approx(expected))
    assert json.loads(kmassets("evaluate", "out/train_1_2.km", "--json"))["speakers"] == 6
    Path("out/train.km").write_text("".join(f"{' '.join(line[::2])}\n" for line in lines))
    assert not {"rate", "speakers"} & json.loads(kmassets("evaluate", "out/train.km", "--json")).keys()


@pytest.mark.parametrize("apply", ["none", "global"])
def test_inertia_is_that_of_brute_force(kmassets, apply):
    train, valid = np.random.default_rng(0).normal(3, 2, (2, 500, 5)).astype(np.float32)
    np.save("train.npy", train)
    np.save("valid.npy", valid)
    for seed in (0, 1):
        kmassets("fit", "train.npy", "-k", 7, "-o", f"{seed}.npz", "--apply", apply, "--seed", seed)
    kmassets("label", "valid.npy", "--model", "0.npz", "-o", "out")
    arguments = "evaluate", "out/train.km", "--features", "valid.npy"
    rows = (valid - train.mean(0)) / train.std(0) if apply == "global" else valid
    distances = np.square(rows[:, None] - Codebook.load("0.npz").centroids, dtype=np.float64).sum(2)
    found = json.loads(kmassets(*arguments, "--model", "0.npz", "--json"))["inertia"]
    assert found == pytest.approx(distances.min(1).mean(), rel=1e-5)  # The rows here are normalised in float32.
    assert "Give the codebook that made these labels" in kmassets(*arguments, "--model", "1.npz", fails=True)
    assert "go together" in kmassets(*arguments, fails=True)


def test_the_commands_are_listed_without_numpy():
    code = "import sys, kmassets.cli.quality; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(("theirs", "same"), [("0 2 2\n10 0\n", 5), ("0 2 0\n10 0\n", 4), ("2 0 0\n10 2\n", 1)])
def test_labels_equal_to_another_tools_are_counted(kmassets, theirs, same):
    Path("ours.km").write_text("0 2 2\n10 0\n")
    for name in ("theirs.km", "theirs.phn"):
        Path(name).write_text(theirs)
    assert f"{same} of the 5 frames" in kmassets("evaluate", "ours.km", "--reference", "theirs.km")
    assert "Same label" not in kmassets("evaluate", "ours.km", "--reference", "theirs.phn")


def test_a_folder_gives_each_split_and_stream(kmassets):
    for name, rows in (("train", 300), ("dev.other_0_2", 20), ("dev.other_1_2", 20)):
        np.save(f"{name}.npy", np.random.default_rng(rows).normal(size=(rows, 4)))
        Path(f"{name}.len").write_text(f"{rows}\n")
    kmassets("fit", "train.npy", "-k", 4, "--residual", 2, "-o", "m.npz")
    kmassets("label", "train.npy", "--model", "m.npz", "-o", "out")
    labelling = "label", ".", "--split", "dev.other", "--model", "m.npz", "-o", "out"
    kmassets(*labelling, "--rank", 0)
    assert "has only ranks of dev.other" in kmassets("evaluate", "out", fails=True)
    kmassets(*labelling)
    each = json.loads(kmassets("evaluate", "out", "--json"))
    assert list(each) == ["train.r0.km", "train.r1.km", "dev.other.r0.km", "dev.other.r1.km"]
    assert each == {name: json.loads(kmassets("evaluate", f"out/{name}", "--json")) for name in each}
    against = "evaluate", "out", "--reference", "out/dev.other.r1.km"
    assert "Choose one with --split" in kmassets(*against, fails=True)
    assert "Same label           40 of the 40" in kmassets(*against, "--split", "dev.other")
    assert "has no labels of test" in kmassets("evaluate", "out", "--split", "test", fails=True)
    assert "holds no .km file" in kmassets("evaluate", ".", fails=True)
    with pytest.raises(KmassetsError, match=r"has the label files train\.r0\.km, train\.r1\.km\."):
        evaluate("out", split="train")


def test_python_takes_a_folder_of_one_file(tmp_path):
    (tmp_path / "valid.km").write_text("0 1 1\n")
    assert evaluate(tmp_path).unit_counts.tolist() == [1, 2]


def test_labels_that_were_replaced_since_are_not_measured_as_the_old_ones(tmp_path):
    np.save(rows := tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(100, 4)))
    old = label(rows, fit(rows, k=2), tmp_path / "out")
    assert evaluate(old).figures["k"] == 2
    label(rows, fit(rows, k=5), tmp_path / "out", replace=True)
    with pytest.raises(KmassetsError, match="replaced"):
        evaluate(old)
