"""``Codebook.encode`` against the files that ``kmassets label`` writes."""

import io
import pickle
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
import torch

import kmassets as km
from kmassets.backends.compute import Compute
from tests.corpora import write_audio, write_voices
from tests.frontends.test_encoder import save_model


def lists(units):
    return [own.tolist() for own in units]


def labelled(source, codebook, folder, **options):
    return {name: units.tolist() for name, units in km.label(source, codebook, folder, **options)}


@pytest.fixture(scope="module")
def voices(tmp_path_factory):
    folder = write_voices(tmp_path_factory.mktemp("voices"))
    write_audio(folder / "cy/other_rate.wav", 0.7, rate=22050, channels=2)
    write_audio(folder / "cy/short.wav", 0.01)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_model(folder, "hubert_large")
    return folder


@pytest.fixture(scope="module")
def mfcc(voices):
    return km.fit(voices, 20, effort="quick")


@pytest.mark.parametrize(
    "settings",
    [
        {"front_end": "mfcc", "apply": "global"},
        {"front_end": "funasr", "options": {"dither": 300, "seed": 5, "channels": "first"}},
        {"front_end": "hf:{}:2", "options": {"max_chunk": 4000, "normalize": True, "pad": 40}},
        {"apply": "speaker"},
        {"per_speaker": True},
        {"per_speaker": True, "apply": "speaker"},
    ],
)
def test_paths_bytes_and_waveforms_get_the_units_of_the_label_files(settings, voices, model, tmp_path):
    settings = settings | {"front_end": settings.get("front_end", "mfcc").format(model)}
    km.fit(voices, 9, tmp_path / "km.npz", effort="quick", **settings)
    wanted = labelled(voices, tmp_path / "km.npz", tmp_path / "labels")
    paths = [voices / f"{name}.wav" for name in wanted]
    waves, rates = zip(*map(soundfile.read, paths), strict=True)
    about = {"name": list(wanted), "speaker": [path.parent.name for path in paths], "statistics": "own"}
    codebook = km.Codebook.load(tmp_path / "km.npz", threads=3)
    assert codebook.speakers == ["ann", "bo", "cy"] * ("per_speaker" in settings)
    assert lists(codebook.encode(paths, **about)) == list(wanted.values())
    assert lists(codebook.encode([path.read_bytes() for path in paths], **about)) == list(wanted.values())
    copy = pickle.loads(pickle.dumps(codebook))
    assert lists(copy.encode(waves, rates, **about)) == list(wanted.values())
    copy.save(tmp_path / "again.npz")
    assert km.Codebook.load(tmp_path / "again.npz").id == codebook.id
    assert labelled(voices, copy, tmp_path / "labels") == wanted


def test_a_file_is_dithered_as_it_is_in_its_folder(voices, tmp_path):
    codebook = km.fit(voices, 9, front_end="funasr", options={"dither": 1000}, effort="quick")
    wanted = labelled(voices / "ann", codebook, tmp_path)
    assert codebook.encode(voices / "ann/2.wav").tolist() == wanted["2"]
    assert codebook.encode(voices / "ann/2.wav", name="other").tolist() != wanted["2"]


def test_one_recording_is_normalised_by_its_speakers_statistics(voices, tmp_path):
    codebook, statistics = km.fit(voices, 9, apply="speaker", effort="quick"), km.cmvn(voices, per_speaker=True)
    units = codebook.encode(voices / "bo/1.wav", speaker="bo", statistics=statistics)
    assert units.tolist() == labelled(voices, codebook, tmp_path)["bo/1"]
    with pytest.raises(km.KmassetsError, match="speaker="):
        codebook.encode(voices / "bo/1.wav")
    with pytest.raises(km.KmassetsError, match="statistics="):  # One recording's own would give other units.
        codebook.encode(voices / "bo/1.wav", speaker="bo")
    with pytest.raises(km.KmassetsError, match="lack di"):
        codebook.encode(voices / "bo/1.wav", speaker="di", statistics=statistics)


def test_every_form_of_a_waveform(mfcc, data):
    path = data / "audio_formats/spk1_and_2_snt5.wav"
    wanted, (pcm, rate) = mfcc.encode(path).tolist(), soundfile.read(path, dtype="int16")
    floats = pcm / 2**15
    forms = [pcm, pcm.T, pcm.astype(">i2"), pcm.astype(np.int32) << 16, np.asfortranarray(floats), floats.mean(axis=1)]
    forms += [torch.tensor(floats.T, requires_grad=True), torch.tensor(pcm), io.BytesIO(path.read_bytes())]
    assert lists(mfcc.encode(forms, np.float32(rate))) == [wanted] * len(forms)
    with tempfile.SpooledTemporaryFile() as upload:  # As FastAPI and Flask hold one.
        upload.write(path.read_bytes())
        upload.seek(0)
        assert mfcc.encode(upload).tolist() == wanted
    assert mfcc.encode(floats.mean(axis=1).tolist(), rate).tolist() == wanted
    coarse = torch.tensor(floats[:, 0]).bfloat16()
    assert mfcc.encode(coarse[None], rate).tolist() == mfcc.encode(coarse.double().numpy(), rate).tolist()
    soundfile.write(file := io.BytesIO(), (pcm >> 8) << 8, rate, "PCM_U8", format="WAV")
    assert mfcc.encode(((pcm >> 8) + 128).astype(np.uint8), rate).tolist() == mfcc.encode(file.getvalue()).tolist()
    assert (mfcc.encode([]), mfcc.encode(np.empty((2, 0)), rate).tolist()) == ([], [])


def test_compressed_audio_in_memory(mfcc, data, tmp_path):
    names = "common_voice_en_651325.mp3", "198-209-0000.ogg", "mono_c0.opus", "big_buck_bunny_small.mp4"
    (tmp_path / "audio").mkdir()
    paths = [shutil.copy(data / "audio_formats" / name, tmp_path / "audio") for name in sorted(names)]
    contents = [(tmp_path / path).read_bytes() for path in paths]
    assert lists(mfcc.encode(contents)) == list(labelled(tmp_path / "audio", mfcc, tmp_path / "labels").values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(999),), "needs its sample rate"),
        ((np.zeros(999), 16), "not a sample rate"),
        ((np.zeros(999), "16k"), "not a sample rate"),
        (((np.zeros(999), 16000),), "needs its sample rate"),
        ((np.zeros((16, 999)), 16000), "batch as a list"),
        ((np.zeros((1, 1, 999)), 16000), "batch as a list"),
        ((np.zeros(999, np.int64), 16000), "full scale"),
        ((np.full(999, -9000.0), 16000), "divide by 32768"),
        ((np.zeros(999, complex), 16000), "not audio"),
        (({"array": [0.0]}, 16000), "dict is not audio"),
        (([np.zeros(999), np.full(999, np.nan)], 16000), r"audio\[1\].*nan"),
        (([np.zeros(999)] * 2, [16000]), "1 values for 2"),
        (("absent.wav",), "cannot be opened"),
        ((b"no audio at all" * 99,), "^audio: "),
        ((io.StringIO("text"),), "StringIO is not audio"),
    ],
)
def test_bad_audio_gets_our_own_error(arguments, message, mfcc):
    with pytest.raises(km.KmassetsError, match=message):
        mfcc.encode(*arguments)


def test_threads_share_one_cold_codebook_and_one_encoder(voices, model, tmp_path, monkeypatch):
    from kmassets.api import encoding

    km.fit(voices, 9, tmp_path / "km.npz", front_end=f"hf:{model}:3", effort="quick")
    wanted, opened, real = labelled(voices, tmp_path / "km.npz", tmp_path / "labels"), [], encoding.open_front_end
    monkeypatch.setattr(encoding, "open_front_end", lambda kind, **more: opened.append(kind) or real(kind, **more))
    codebooks = [km.Codebook.load(tmp_path / "km.npz") for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(own.encode, voices / f"{name}.wav") for own in codebooks for name in wanted]
    assert lists(call.result() for call in calls) == [*wanted.values()] * 2
    assert len(opened) == 1


def test_a_moved_model_is_told_its_place_and_other_weights_are_refused(voices, model, tmp_path):
    old, new, path = shutil.copytree(model, tmp_path / "old"), tmp_path / "new", tmp_path / "km.npz"
    fitted = km.fit(voices, 9, path, front_end=f"hf:{old}:2", options={"pad": 40}, effort="quick")
    wanted = labelled(voices / "bo", fitted, tmp_path / "labels")["0"]
    old.rename(new)
    with pytest.raises(km.KmassetsError, match="where that model is"):
        km.Codebook.load(path).encode(voices / "bo/0.wav")
    for name in f"hf:{new}", f"hf:{new}:2":
        codebook = km.Codebook.load(path, front_end=name)
        assert (codebook.front_end, codebook.options["pad"]) == (f"hf:{new}:2", 40)
        assert codebook.encode(voices / "bo/0.wav").tolist() == wanted
    save_model(tmp_path / "other", "wavlm")
    for name in f"hf:{tmp_path / 'other'}", f"hf:{new}:3", "mfcc":
        with pytest.raises(km.KmassetsError, match="was fitted to frames of"):
            fitted.with_front_end(name)


def test_a_foreign_codebook_is_given_a_front_end_and_saved_with_it(mfcc, voices, tmp_path):
    bare, path = km.Codebook(mfcc.centroids), voices / "ann/0.wav"
    with pytest.raises(km.KmassetsError, match="names no front end"):
        bare.encode(path)
    with pytest.raises(km.KmassetsError, match="80 columns"):
        bare.with_front_end("wenet").encode(path)
    for name in "km.npz", "km.bin":
        bare.with_front_end("mfcc").save(tmp_path / name)
        saved = km.Codebook.load(tmp_path / name)
        assert (saved.id, saved.front_end, saved.options, saved.rate) == (mfcc.id, "mfcc", mfcc.options, 100)
        assert saved.encode(io.BytesIO(path.read_bytes())).tolist() == mfcc.encode(path).tolist()
    assert bare.front_end is None


def test_a_file_of_speakers_asks_who_speaks(voices, tmp_path):
    each = km.fit(voices, 5, tmp_path / "km.npz", per_speaker=True, effort="quick")
    codebook, frames = km.Codebook.load(tmp_path / "km.npz"), each["bo"].centroids
    assert codebook.label(frames, speaker="bo").tolist() == [0, 1, 2, 3, 4]
    assert "3 speakers" in repr(codebook)
    for call in lambda: codebook.centroids, lambda: codebook.encode(voices / "bo/0.wav", speaker="di"):
        with pytest.raises(km.KmassetsError, match="ann, bo"):
            call()


def test_no_device_stays_held_after_a_call(monkeypatch):
    holds = []

    @contextmanager
    def devices(_self, _most=1):
        holds.append("taken")
        yield ["cpu"]
        holds.append("released")

    monkeypatch.setattr(Compute, "devices", devices)
    codebook = km.Codebook([[0.0], [1.0]], device="auto")
    assert [codebook.label([[value]]).item() for value in (0.9, 0.1)] == [1, 0]
    assert holds == ["taken", "released"]


def test_features_and_labels_survive_pickling(voices, mfcc, tmp_path):
    features = pickle.loads(pickle.dumps(km.extract(voices, tmp_path / "features", shards=2)))
    labels = km.label(features, mfcc, tmp_path / "labels")
    copy = pickle.loads(pickle.dumps(labels))
    assert {name: own.tolist() for name, own in copy} == {name: mfcc.label(own).tolist() for name, own in features}
    assert (copy.id, copy.summary()) == (labels.id, labels.summary())
