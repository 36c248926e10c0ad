"""What the first release stored is taken over, though it now lies in another folder."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from kmassets import Codebook, KMeans, Project


def contents(folder):
    """Manifests are left out, since they name the audio's new place."""
    files = (path for path in Path(folder).rglob("*.*") if ".kmassets" not in path.parts and path.is_file())
    return {path: path.read_bytes() for path in files if path.suffix not in {".tsv", ".html"}}


def decision(project):
    return json.loads(Path(project, "out/models/.kmassets/choice.json").read_text())["facts"]["decision"]


def with_three_shards():
    settings = Path("plain/kmassets.toml")
    settings.write_text(settings.read_text().replace("shards = 2", "shards = 3"))


@pytest.mark.parametrize(
    "name",
    [
        "audio",
        "segments",
        "stored",
        "encoder",
        "sweep",
        "sweep with valid",
        "sweep of layers",
    ],
)
def test_no_step_is_done_again(rerun, calls, name):
    before = contents("steps")
    for _ in range(2):  # The second time reads the receipts that the first one rewrote.
        rerun(name)
        assert (calls.made, calls.decoded) == ([], [])
    assert contents("steps") == before


@pytest.mark.parametrize(("name", "republished"), [("plain", []), ("encoder", ["models/codebook.npz"])])
def test_a_project_is_taken_over_whole(calls, name, republished):
    """A codebook's own files are written again if they name an encoder's folder, which has moved too."""
    before, codebook = contents(f"{name}/out"), Codebook.load(f"{name}/out/models/codebook.npz")
    outcome = Project(name).run()
    assert (calls.made, Project(name).codebook.id) == (republished, codebook.id)
    if republished:
        assert Project(name).codebook.front_end == f"hf:{Path.cwd() / 'model'}:1"
        before = {path: content for path, content in before.items() if path.suffix not in {".npz", ".bin"}}
    assert before.items() <= contents(f"{name}/out").items()
    assert [Path(problem.place) for problem in outcome.features["train"].skipped] == [Path.cwd() / "audio/a/junk.wav"]
    assert Path(name, "out/labels/train.tsv").read_text().splitlines()[0] == str(Path.cwd() / "audio")
    assert Project(name).pending() == []


def test_a_half_done_project_goes_on(calls):
    assert len(Project("half").run().labels["train"]) == 2
    assert calls.decoded == ["a/1"]


UPGRADES = [
    pytest.param(True, id="after the upgrade"),
    pytest.param(False, id="with the upgrade"),
]


@pytest.mark.parametrize("upgraded", UPGRADES)
def test_new_audio_redoes_only_its_own(calls, upgraded):
    if upgraded:
        Project("plain").run()
    shutil.copy("formats/b/0.wav", "audio/b/new.wav")
    Project("plain").run()
    assert calls.decoded == ["b/new"]
    assert decision("plain") in {"kept", "replaced"}
    assert calls.speakers == ["b"]


@pytest.mark.parametrize("upgraded", UPGRADES)
def test_another_shard_count_decodes_and_fits_nothing(calls, upgraded):
    labels = Path("plain/out/labels/train.km").read_bytes()
    if upgraded:
        Project("plain").run()
    with_three_shards()
    Project("plain").run()
    assert (calls.decoded, calls.speakers, decision("plain")) == ([], [], "unchanged")
    assert Path("plain/out/labels/train.km").read_bytes() == labels


@pytest.mark.parametrize("upgraded", UPGRADES)
def test_only_a_changed_speaker_is_fitted(kmassets, rerun, calls, upgraded):
    if upgraded:
        rerun("stored")
    np.save("matrices/b/0.npy", -np.load("matrices/b/0.npy"))
    kmassets("fit", "matrices", "-k", 3, "--per-speaker", "-o", "steps/speakers.npz")
    assert calls.speakers == ["b"]


def test_features_and_labels_are_carried_over_to_other_ranks(kmassets, calls):
    shutil.copy("formats/b/0.wav", "audio/a/new.wav")
    for features, labels in ("steps/features", "steps/direct"), ("features", "labels"):
        kmassets("features", "audio", "-o", features, "--shards", 3, "--skip-bad")
        kmassets("label", "audio", "--model", "steps/km.bin", "-o", labels, "--shards", 3, "--skip-bad")
        assert features == "features" or calls.decoded == ["a/new", "a/new"]
    assert Path("steps/direct/train.km").read_bytes() == Path("labels/train.km").read_bytes()
    for name in "train_0_3.npy", "train_1_3.npy", "train_2_3.npy":
        np.testing.assert_allclose(np.load(f"steps/features/{name}"), np.load(f"features/{name}"), atol=0.01)


def test_files_that_were_exchanged_are_noticed(kmassets, calls):
    first, second = Path("audio/b/0.wav"), Path("audio/b/1.wav")
    first.rename("spare")
    second.rename(first)
    Path("spare").rename(second)
    kmassets("features", "audio", "-o", "steps/features", "--shards", 2, "--skip-bad")
    assert sorted(calls.decoded) == ["b/0", "b/1"]


def test_a_new_split_is_normalised_as_its_folder_was(kmassets):
    encoder = "--front-end", "hf:model:2", "--option", "max_chunk=6000"
    kmassets("features", "valid", "--split", "dev", "-o", "steps/encoded", *encoder)
    np.testing.assert_allclose(*(np.load(f"steps/encoded/{name}_0_1.npy") for name in ("dev", "train")), atol=1e-4)


def test_labels_are_evaluated_without_a_new_run(kmassets):
    printed = kmassets("evaluate", "steps/labels/train.km")
    assert "108 in 6 utterances" in printed
    assert "100 a second" in printed
    assert "of 2 speakers" in printed


def test_pickles_still_label():
    estimator, codebook = pickle.loads(Path("pickled.pkl").read_bytes())
    frames = np.load("steps/features/train_0_2.npy")
    assert (type(estimator), type(codebook)) == (KMeans, Codebook)
    assert estimator.predict(frames).tolist() == estimator.labels_.tolist()
    assert list(map(str, codebook.label(frames))) == Path("steps/labels/train_0_2.km").read_text().split()
    assert pickle.loads(pickle.dumps(codebook)).id == Codebook.load("steps/global.npz").id
