import json
import re
import shlex
import shutil
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from sklearn.metrics import homogeneity_score

from benchmarks.pnmi import write_phones
from kmassets import Codebook
from kmassets.stages.codebooks import load_codebook


def rows(folder="sweep"):
    return {row["model"]: row for row in json.loads(Path(folder, "sweep.json").read_text())}


def store(folder, split, utterances, nshard=1):
    Path(folder).mkdir(exist_ok=True)
    for rank, indices in enumerate(np.array_split(range(len(utterances)), nshard)):
        np.save(f"{folder}/{split}_{rank}_{nshard}.npy", np.concatenate([utterances[i] for i in indices]))
        Path(f"{folder}/{split}_{rank}_{nshard}.len").write_text("".join(f"{len(utterances[i])}\n" for i in indices))


def blobs(seed, count=40):
    """Utterances whose frames lie around their phone's point, and those phones."""
    rng = np.random.default_rng(seed)
    phones = [rng.integers(6, size=rng.integers(30, 90)) for _ in range(count)]
    return [(9 * np.eye(6)[line] + rng.normal(size=(len(line), 6))).astype(np.float32) for line in phones], phones


def save_phones(phones, repeats=1):
    Path("p.phn").write_text("".join(" ".join(map(str, line.repeat(repeats))) + "\n" for line in phones))


def test_figures_are_those_of_brute_force_on_the_valid_split(kmassets):
    valid, phones = blobs(1)
    store("feat", "train", blobs(0)[0], 3)
    store("feat", "valid", valid, 2)
    save_phones(phones, repeats=2)
    printed = kmassets("sweep", "feat", "-k", "12, 3", "--valid", "feat", "--reference", "p.phn")
    frames = np.concatenate(valid).astype(np.float64)
    assert list(rows()) == ["k3.npz", "k12.npz"]
    for name, row in rows().items():
        distances = np.square(frames[:, None] - Codebook.load(f"sweep/{name}").centroids).sum(2)
        assert row["inertia"] == pytest.approx(distances.min(1).mean())
        assert row["explained_variance"] == pytest.approx(1 - row["inertia"] / frames.var(0).sum())
        assert row["pnmi"] == pytest.approx(homogeneity_score(np.concatenate(phones), distances.argmin(1)))
        assert row["pnmi_by_chance"] < 0.05
        assert f"{row['pnmi']:.4f}" in printed
    assert Path("sweep/sweep.html").read_text().count("<polyline") >= 5


def test_held_out_lines_meet_their_own_reference_whatever_the_shards(kmassets):
    utterances, phones = blobs(0)
    save_phones(phones)
    for nshard in (1, 7):
        store(f"in{nshard}", "train", utterances, nshard)
        kmassets("sweep", f"in{nshard}", "-k", 6, "--reference", "p.phn", "-o", nshard, "--judged-frames", 300)
    assert rows("1") == rows("7")
    assert rows("1")["k6.npz"]["pnmi"] == pytest.approx(1)
    assert rows("1")["k6.npz"]["frames"] < 450


def test_judged_utterances_are_in_no_fit(kmassets):
    store("feat", "train", [np.full((20, 2), 100 * number, np.float32) for number in range(30)])
    kmassets("sweep", "feat", "-k", 30)
    assert rows()["k30.npz"]["inertia"] >= 2 * 100**2  # Each utterance that a fit saw is a centroid.


def test_every_row_labels_as_it_was_judged(kmassets, data):
    for folder, takes in (("train", "01"), ("valid", "2")):
        for path in (data / "speech/fsdd").glob(f"*_[{takes}].wav"):
            Path(folder, path.name.split("_")[1]).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, Path(folder, path.name.split("_")[1]))
    Path("valid/theo/empty.wav").touch()
    arguments = "sweep", "train", "-k", 10, "--apply", "none,Global,speaker", "--valid", "valid"
    assert "empty.wav" in kmassets(*arguments, fails=True)
    assert "Skipped 1 bad input" in kmassets(*arguments, "--skip-bad")
    assert [row["apply"] for row in rows().values()] == ["none", "global", "speaker"]
    for name, row in rows().items():
        kmassets("label", "valid", "--model", f"sweep/{name}", "-o", name, "--skip-bad")
        measuring = "--features", "valid", "--model", f"sweep/{name}", "--skip-bad", "--json"
        figures = json.loads(kmassets("evaluate", f"{name}/train.km", *measuring))
        for key in ("inertia", "perplexity", "speaker_nmi", "bitrate_deduplicated"):
            assert row[key] == pytest.approx(figures[key])


def test_one_pass_of_the_encoder_serves_every_layer(kmassets, data):
    import torch
    import transformers

    from kmassets.frontends.encoder.front_end import EncoderFrontEnd

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.HubertConfig(conv_dim=[8] * 7, initializer_range=0.3, **sizes)
    transformers.HubertModel(config).save_pretrained("model")
    audio, phones = data / "speech/librispeech_103", write_phones(data, Path("phones.tsv"))
    arguments = "sweep", audio, "-k", "4,8", "--reference", phones
    spy = mock.patch.object(
        EncoderFrontEnd, "extract_layers", autospec=True, side_effect=EncoderFrontEnd.extract_layers
    )
    with spy as calls:
        kmassets(*arguments, "--front-end", "hf:model", "--layers", "3,1")
    heard = [call.args[1].id for call in calls.call_args_list]
    assert len(heard) == len(set(heard)) == 20
    for layer in (1, 3):
        kmassets(*arguments, "--front-end", f"hf:model:{layer}", "-o", layer)
        alone, together = load_codebook(Path(f"{layer}/k8.npz")), load_codebook(Path(f"sweep/layer{layer}_k8.npz"))
        assert (alone.id, alone.kind) == (together.id, together.kind)
        assert rows(str(layer))["k8.npz"]["pnmi"] == rows()[f"layer{layer}_k8.npz"]["pnmi"]
    assert "no layer 4" in kmassets(*arguments, "--front-end", "hf:model:1", "--layers", "1,4", fails=True)


def test_only_new_rows_are_fitted_and_old_ones_stay(kmassets):
    store("feat", "train", blobs(0)[0])
    kmassets("sweep", "feat", "-k", "4,8")
    assert "Wrote" not in kmassets("sweep", "feat", "-k", "4,8")
    assert f"Up to date: {Path('sweep/k8.npz')}" in kmassets("sweep", "feat", "-k", "6,8")
    assert Path("sweep/k4.npz").exists()
    store("feat", "train", blobs(1)[0])
    earlier = Codebook.load("sweep/k8.npz").id
    assert "Up to date" not in kmassets("sweep", "feat", "-k", "6,8")
    assert Codebook.load(f"sweep/.kmassets/replaced/{earlier}/k8.npz").id == earlier


def test_a_small_budget_changes_memory_and_no_codebook(kmassets):
    frames = np.random.default_rng(0).standard_normal((400_000, 96), np.float32)
    np.save("rows.npy", frames)
    arguments = "sweep", "rows.npy", "-k", 4, "--apply", "global", "--threads", 1
    kmassets(*arguments)
    tracemalloc.start()
    kmassets(*arguments, "--memory", "90MB", "-o", "tight")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 90e6 < frames.nbytes
    assert rows("tight") == rows()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", "10,000"], "Write 10000"),
        (["-k", ","], "not a valid integer"),
        (["-k", "4,90000"], "90,000 clusters cannot be fitted"),
        (["-k", 4, "--layers", 6], "only an encoder has layers"),
        (["-k", 4, "--apply", "speaker"], "names no speakers"),
        (["-k", 4, "--valid", "wide.npy"], "has frames of 9 columns"),
        (["-k", 4, "--reference", "p.phn"], "disagree"),
        (["-k", 4, "--reference", "absent"], "absent"),
        (["-k", 4, "--ray-address", "local"], "no option --ray-address"),
    ],
)
def test_refusals_come_before_any_fit(kmassets, arguments, message):
    store("feat", "train", blobs(0)[0])
    np.save("wide.npy", np.ones((50, 9), np.float32))
    save_phones(blobs(1)[1])
    assert message in kmassets("sweep", "feat", *arguments, fails=True)
    assert not list(Path("sweep").glob("*.npz"))


def test_a_single_utterance_is_not_passed_off_as_held_out(kmassets):
    store("feat", "train", blobs(0, count=1)[0])
    assert "--valid" in kmassets("sweep", "feat", "-k", 2, fails=True)


def test_each_figure_states_its_frames_and_the_printed_command_works(kmassets, data):
    audio, lines = data / "speech/librispeech_103", write_phones(data, Path("all.tsv")).read_text().splitlines()
    Path("valid").mkdir()
    for path in sorted(audio.iterdir())[:3]:
        shutil.copy(path, "valid")
    Path("one.tsv").write_text(line := next(line for line in lines if line.startswith("103-1240-0001")))
    arguments = "sweep", "valid", "-k", 4, "--valid", "valid", "--reference", "one.tsv", "-o", "my sweep"
    said, page = kmassets(*arguments), Path("my sweep/sweep.html").read_text(encoding="utf-8")
    kmassets(*shlex.split(re.search("kmassets (label .*)", said)[1].replace("INPUT", "valid"), posix=True))
    frames = len(Path("labels/train.km").read_text().split())
    for text in (f"{line.count(',') + 1:,} of the {frames:,} labels (1 of 3 utterances)", "has 3 utterances of it"):
        assert text in said
        assert text in page
    assert "<dt>Front end</dt><dd>mfcc</dd>" in page


def test_other_shards_of_one_folder_are_held_out_and_the_same_file_is_not(kmassets):
    for seed, split in enumerate(("train", "valid")):
        store("feat", split, blobs(seed)[0])
    assert "not held out" not in kmassets("sweep", "feat", "-k", 3, "--valid", "feat")
    np.save("rows.npy", np.concatenate(blobs(0)[0]))
    assert "not held out" in kmassets("sweep", "rows.npy", "-k", 3, "--valid", "rows.npy", "-o", "rows")
