"""A codebook that names no front end is tried on the input before it labels."""

import shutil
from pathlib import Path

import faiss
import numpy as np
import pytest
import soundfile

import kmassets as km
from kmassets.stages.label.evidence import Evidence, Gauge
from kmassets.stages.label.trial import Trial
from tests.corpora import write_shards
from tests.frontends.test_encoder import save_model
from tests.project.site import Site


@pytest.fixture(scope="module")
def world(tmp_path_factory, data):
    """A model of three layers, a bare codebook of its second, and speech of other speakers."""
    folder = tmp_path_factory.mktemp("world")
    save_model(folder / "model", "hubert")
    speakers = sorted((data / "speech/librispeech_train_clean_100").glob("*.flac"))
    for name, paths, samples in ("fit", speakers[:30], 48_000), ("new", speakers[30:36], 128_000):
        (folder / name).mkdir()
        for path in paths:
            soundfile.write(folder / name / f"{path.stem}.wav", soundfile.read(path)[0][:samples], 16000)
    own = km.fit(folder / "fit", 100, folder / "own.npz", front_end=f"hf:{folder / 'model'}:2", effort="quick")
    np.save(folder / "km.npy", own.centroids)
    km.label(folder / "new", own, folder / "labels")
    return folder


@pytest.fixture
def label(kmassets, world):
    def run(source, layer, *more, **arguments):
        name = f"hf:{world / 'model'}{layer}"
        return kmassets("label", source, "--model", world / "km.npy", "--front-end", name, *more, **arguments)

    return run


def is_right(path, world):
    return Path(path).read_bytes() == (world / "labels/train.km").read_bytes()


def forbid_trials(monkeypatch):
    monkeypatch.setattr(Trial, "hear", lambda *_: pytest.fail("The codebook was tried again."))


def test_every_rank_refuses_a_wrong_layer_alike_unless_it_is_trusted(label, world):
    outputs = {label(world / "new", ":3", "-o", "l", "--shards", 3, "--rank", rank, fails=True) for rank in (0, 2)}
    assert len(outputs) == 1
    assert f"Use the front end hf:{world / 'model'}:2" in outputs.pop()
    assert not Path("l").exists()
    assert "Wrote" in label(world / "new", ":3", "-o", "l", "--trust")


def test_the_layer_is_found_once(label, world, monkeypatch):
    assert "suits layer 2" in label(world / "new", "", "-o", "l")
    assert is_right("l/train.km", world)
    forbid_trials(monkeypatch)
    assert "Wrote" not in label(world / "new", "", "-o", "l") + label(world / "new", ":2", "-o", "l")
    assert "Wrote" in label(world / "fit", "", "-o", "l", "--split", "valid")


def test_a_rerun_with_nothing_to_do_tries_nothing(label, world, monkeypatch):
    label(world / "new", ":1", "-o", "l", "--trust")
    forbid_trials(monkeypatch)
    assert "Up to date" in label(world / "new", ":1", "-o", "l")


def test_features_that_we_extracted_are_judged_by_their_audio_while_it_is_there(kmassets, world):
    shutil.copytree(world / "new", "audio")
    kmassets("features", "audio", "--front-end", f"hf:{world / 'model'}:1", "-o", "f")
    assert "suits layer 2, not layer 1" in kmassets("label", "f", "--model", world / "km.npy", "-o", "l", fails=True)
    kmassets("features", "audio", "--front-end", f"hf:{world / 'model'}:2", "-o", "right")
    shutil.rmtree("audio")
    kmassets("label", "right", "--model", world / "km.npy", "-o", "l")
    assert is_right("l/train.km", world)


@pytest.mark.parametrize("sound", ["short", "silent", "noise", "tone", "digits"])
def test_unusual_audio_refuses_no_right_codebook(sound, label, world, data):
    noise, speech = np.random.default_rng(0).normal(0, 0.1, 160_000), next((world / "new").iterdir())
    sounds = {"short": soundfile.read(speech)[0][:4000], "silent": 0 * noise, "noise": noise}
    sounds["tone"] = np.sin(np.arange(160_000) / 5) / 2
    if sound in sounds:
        Path("audio").mkdir()
        soundfile.write("audio/a.wav", sounds[sound], 16000)
    else:
        shutil.copytree(data / "speech/fsdd", "audio", ignore=shutil.ignore_patterns("*[1-4].wav"))
    assert "Wrote" in label("audio", ":2", "-o", "l")
    if sound in {"short", "silent"}:
        assert "does not show which layer" in label("audio", "", "-o", "other", fails=True)


def test_bad_files_are_left_to_the_labelling(label, world):
    shutil.copytree(world / "new", "audio")
    Path("audio/0.wav").write_bytes(b"RIFF")
    assert "--skip-bad" in label("audio", ":2", "-o", "l", fails=True)
    assert "suits layer 2" in label("audio", ":3", "-o", "l", "--skip-bad", fails=True)


def test_encode_refuses_finds_and_remembers(world, tmp_path, monkeypatch):
    paths, model = sorted((world / "new").iterdir()), f"hf:{world / 'model'}"
    wanted = [units.tolist() for units in km.Codebook.load(world / "own.npz").encode(paths)]
    for name in "wrong.npz", "wrong.bin":  # Saving must not make a guess into a fact.
        km.Codebook.load(world / "km.npy", front_end=f"{model}:1").save(tmp_path / name)
        wrong = km.Codebook.load(tmp_path / name)
        for audio in paths, np.zeros(800):
            with pytest.raises(km.KmassetsError, match="suits layer 2"):
                wrong.encode(audio, 16000)
    with pytest.raises(km.KmassetsError, match="suits layer 2"):
        km.label(world / "new", wrong, tmp_path / "labels")
    assert is_right(km.label(world / "new", wrong, tmp_path / "labels", front_end=f"{model}:2").path, world)
    open_layer = km.Codebook.load(world / "km.npy", front_end=model)
    with pytest.raises(km.KmassetsError, match="not been found"):
        open_layer.save(tmp_path / "found.npz")
    assert [units.tolist() for units in open_layer.encode(paths)] == wanted
    open_layer.save(tmp_path / "found.npz")
    forbid_trials(monkeypatch)
    assert km.Codebook.load(tmp_path / "found.npz").encode(paths[0]).tolist() == wanted[0]
    assert km.Codebook.load(tmp_path / "wrong.npz", trust=True).encode(paths[0]).tolist() != wanted[0]


def test_short_calls_add_up_to_a_refusal(world, caplog):
    codebook = km.Codebook.load(world / "km.npy", front_end=f"hf:{world / 'model'}:3")
    waves = [soundfile.read(path)[0][:32000] for path in sorted((world / "new").iterdir())]
    assert len(codebook.encode(waves[0], 16000)) == 99
    assert len(caplog.records) == 1  # Units that are not checked yet never come without a word.
    with pytest.raises(km.KmassetsError, match="suits layer 2"):
        _ = [codebook.encode(wave, 16000) for wave in waves[1:]]


def test_a_first_call_too_short_to_judge_says_so_once(world, caplog):
    codebook = km.Codebook.load(world / "km.npy", front_end=f"hf:{world / 'model'}:2")
    codebook.encode([np.zeros(800)] * 2, 16000)
    codebook.encode(np.zeros(800), 16000)
    assert caplog.text.count("these units are unchecked") == 1


def test_a_project_refuses_before_it_extracts_and_finds_the_layer(world, tmp_path, monkeypatch):
    site = Site(tmp_path, 0, splits={"train": world / "new"}, codebook={"use": world / "km.npy"})
    shutil.copytree(world / "model", tmp_path / "model")
    with pytest.raises(km.KmassetsError, match="suits layer 2"):
        site.set(features={"front_end": "hf:model:3"}).run()
    assert not list(site.out.rglob("*.npy"))
    site.set(features={"front_end": "hf:model"}).run()
    assert is_right(site.out / "labels/train.km", world)
    with pytest.raises(km.KmassetsError, match="suits layer 2"):
        site.set(features={"front_end": "hf:model:1", "store": False}).run()
    forbid_trials(monkeypatch)
    site.set(codebook={"trust": True}).run()
    assert not is_right(site.out / "labels/train.km", world)


@pytest.fixture
def layer_20(data):
    return np.load(data / "fairseq/hubert_tests/sample.large.L20.npy")


@pytest.mark.parametrize("name", ["hubert_22_km_512_new", "km_100h_c128/km_feat_layer_22"])
def test_published_codebooks_of_another_layer_are_refused(name, kmassets, data, layer_20, caplog):
    model, _ = data / "kmeans" / name, write_shards("f", np.array_split(layer_20, 4), 2)
    for rank in 0, 1:
        assert "explains nothing" in kmassets("label", "f", "--model", model, "-o", "l", "--rank", rank, fails=True)
    kmassets("drop-in", "dump_km_label", "f", "train", model, 2, 0, "lab")
    assert Path("lab/train_0_2.km").exists()
    assert "may have been fitted to another" in caplog.text
    with pytest.raises(km.KmassetsError, match="explains nothing"):
        Site(Path("project").absolute(), 0, splits={"train": "../f"}, codebook={"use": model}).run()
    assert not Path("project/out/models/codebook.npz").exists()
    assert km.label("f", model, "l", trust=True).frames == 596


def test_the_right_published_codebook_passes_without_a_word(data, layer_20, tmp_path, caplog):
    for number, frames in enumerate([layer_20, layer_20[:25], layer_20[[0] * 900], layer_20[:1]]):
        source = write_shards(tmp_path / f"f{number}", [frames[:0], frames])
        km.label(source, data / "kmeans/km_100h_c500/km_feat_layer_20", tmp_path / f"l{number}")
    assert caplog.text == ""


def test_spherical_tiny_and_projected_codebooks_raise_no_doubt(layer_20, tmp_path, caplog):
    index = faiss.index_factory(1024, "RR16,IVF30,PQ2x4")
    index.train(layer_20)
    faiss.write_index(index, str(tmp_path / "km.index"))
    fitted = [km.fit(layer_20, k, spherical=k == 30, effort="quick").centroids for k in (1, 2, 30)]
    for number, codebook in enumerate([*fitted, tmp_path / "km.index"]):
        km.label(write_shards(tmp_path / "f", [layer_20]), codebook, tmp_path / str(number))
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


def test_a_huge_column_does_not_choose_the_layer():
    """As in Whisper and other large encoders, where it makes total inertia over variance least at a wrong layer."""
    rng = np.random.default_rng(0)
    centres, spikes = rng.normal(size=(2, 20, 32)), 1000.0 * (np.arange(20) % 2)
    centres[:, :, 0] = spikes
    right, wrong = centres[:, np.arange(600) % 20] + rng.normal(0, 0.5, (2, 600, 32))
    right[:, 0] += rng.normal(0, 50, 600)
    codebook = km.Codebook(centres[0])
    totals = [np.square(x - centres[0][codebook.label(x)]).mean(0).sum() / x.var(0).sum() for x in (right, wrong)]
    gauge, evidence = Gauge(codebook, codebook.label), Evidence(None)
    evidence.add({1: right, 2: wrong}, gauge)
    assert totals[1] < totals[0]
    assert evidence.verdict(gauge)[::2] == (1, True)
