import json
import pickletools
import time
import weakref
import zipfile
from collections import UserDict
from pathlib import Path

import faiss
import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.codebook import Codebook, FrameKind
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.formats.codebooks import CODEBOOK_FORMATS, choose_format, read_codebook

CENTRES = np.random.default_rng(0).normal(size=(6, 3))
KIND = FrameKind("hf:模型:9", {"normalise": True, "lfr": [7, 6], "dither": None}, 50.0)
MODEL = Codebook(CENTRES.astype(np.float32), KIND)
NORMALISED = Codebook(
    CENTRES, KIND, "global", Moments(9, CENTRES.mean(0), CENTRES.var(0)), {"inertia": 1.5, "seed": 0}
)
NPZ = CODEBOOK_FORMATS["npz"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "partial.tmp"


def suited(name, model):
    return {"a": model} if name == "so-vits-svc" else model


@pytest.mark.parametrize(
    ("file", "to", "name"),
    [
        ("a.npz", None, "npz"),
        ("a.NPY", None, "npy"),
        ("km.bin", None, "joblib"),
        ("km_100.mdl", None, "joblib"),
        ("a.joblib", None, "joblib"),
        ("kmeans_10000.pt", None, "so-vits-svc"),
        ("a.index", None, "faiss"),
        ("a.pt", "SpeechBrain", "speechbrain"),
        ("a.npy", "faiss", "npy"),
        ("a", "faiss", "faiss"),
    ],
)
def test_choice(file, to, name):
    assert choose_format(Path(file), to).name == name


@pytest.mark.parametrize(("file", "to"), [("model", None), ("a.pkl", None), ("a.npz", "wenet")])
def test_an_unknown_format_lists_the_known(file, to):
    with pytest.raises(InputError, match="speechbrain"):
        choose_format(Path(file), to)


@pytest.mark.parametrize("name", CODEBOOK_FORMATS)
def test_exports_read_back_and_repeat_byte_for_byte(tmp_path, monkeypatch, name):
    form = CODEBOOK_FORMATS[name]
    form.write(tmp_path / "one", suited(name, MODEL))
    monkeypatch.setattr(time, "time", lambda: 2e9)
    reordered = FrameKind(KIND.front_end, dict(reversed(KIND.options.items())), 50)
    form.write(tmp_path / "two.tmp", suited(name, Codebook(np.asfortranarray(MODEL.centroids), reordered)))
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two.tmp").read_bytes()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["one", "two.tmp"]
    back = read_codebook(tmp_path / "one")
    back = back["a"] if name == "so-vits-svc" else back
    assert back.id == MODEL.id
    assert back.kind == (FrameKind() if name in {"npy", "faiss"} else KIND)


def test_speechbrain_keeps_float64_and_reads_changed_centres(path):
    wide = Codebook(MODEL.centroids.astype(np.float64))
    for model in (Codebook(CENTRES), wide, MODEL):
        CODEBOOK_FORMATS["speechbrain"].write(path, model)
        assert read_codebook(path).id == model.id
    estimator = joblib.load(path)
    estimator.cluster_centers_ = CENTRES
    joblib.dump(estimator, path)
    np.testing.assert_array_equal(read_codebook(path).centroids, CENTRES, strict=True)


@pytest.mark.parametrize(
    ("name", "front_end", "right"),
    [
        ("LS_hubert_k1000_L7.pt", "hf:facebook/hubert-base-ls960:3", "LS_hubert_k50_L3.pt"),
        ("LS_100_hubert_k50_L3.pt", "hf:microsoft/wavlm-large:3", "LS_100_wavlm_k50_L3.pt"),
        ("LS_hubert_k5_L3.pt", "hf:C:\\wavlm\\mine:12", "LS_hubert_k50_L12.pt"),
        ("LS_other_k500_L7.pt", None, "LS_other_k50_L7.pt"),
        ("hubert_base_ls960_L9_km500.bin", "hf:x:6", "hubert_base_ls960_L6_km50.bin"),
        ("km_500.mdl", "mfcc", "km_50.mdl"),
        ("km_500_RVQ_1.mdl", None, "km_50_RVQ_1.mdl"),
        ("KMEANS_10000.PT", None, "KMEANS_50.PT"),
    ],
)
def test_a_name_may_not_belie_the_codebook(name, front_end, right):
    facts = {"per_speaker": False, "normalised": False, "k": 50, "kind": FrameKind(front_end)}
    with pytest.raises(InputError, match="the name says") as caught:
        NPZ.check(Path(name), **facts)
    assert caught.value.remedy == f"Name it {right}"
    for allowed in (right, "km2.bin", "km_050.mdl"):
        NPZ.check(Path(allowed), **facts)


def test_npz_keeps_everything_and_opens_in_numpy(path):
    NPZ.write(path, NORMALISED)
    back = read_codebook(path)
    assert (back.id, back.kind, back.apply, back.fit) == (NORMALISED.id, KIND, "global", NORMALISED.fit)
    assert back.moments.count == 9
    with np.load(path, allow_pickle=False) as arrays:
        np.testing.assert_array_equal(arrays["centroids"], CENTRES, strict=True)
        np.testing.assert_array_equal(arrays["variance"], CENTRES.var(0))
        assert json.loads(arrays["codebook.json"]) == {"version": 1, "speakers": None}


def test_a_newer_npz_is_refused(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("codebook.json", '{"version": 3}')
    with pytest.raises(InputError, match=r"version 3.*Upgrade kmassets"):
        read_codebook(path)


@pytest.mark.parametrize("name", ["npz", "so-vits-svc"])
@given(names=st.lists(st.text() | st.sampled_from(["../x", "A", "a", "\udcff"]), min_size=1, max_size=5, unique=True))
def test_speaker_names_come_back_unchanged(path, name, names):
    speakers = {speaker: Codebook(MODEL.centroids[: k + 1]) for k, speaker in enumerate(names)}
    CODEBOOK_FORMATS[name].write(path, speakers)
    content = path.read_bytes()
    assert {key: model.id for key, model in read_codebook(path).items()} == {
        key: model.id for key, model in speakers.items()
    }
    CODEBOOK_FORMATS[name].write(path, dict(reversed(speakers.items())))
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["npz", "so-vits-svc"])
def test_speakers_are_fetched_one_at_a_time(path, name):
    alive, counts = weakref.WeakSet(), []

    class Lazy(UserDict):
        def __getitem__(self, _):
            counts.append(len(alive))
            alive.add(model := Codebook(CENTRES))
            return model

    CODEBOOK_FORMATS[name].write(path, Lazy(dict.fromkeys("abcdefgh")))
    assert len(counts) == 8
    assert max(counts) <= 1


@pytest.mark.parametrize(
    ("name", "codebook", "message"),
    [
        *[(name, NORMALISED, "lose that transform") for name in ("npy", "fairseq", "faiss")],
        *[(name, {"a": MODEL}, "not one for each speaker") for name in ("npy", "fairseq", "faiss")],
        ("so-vits-svc", {"a": Codebook(CENTRES, apply="speaker")}, "lose that transform"),
        ("so-vits-svc", MODEL, "--per-speaker.*--to speechbrain or --to torchaudio"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_and_at_writing(path, name, codebook, message):
    form, per_speaker = CODEBOOK_FORMATS[name], isinstance(codebook, dict)
    normalised = (codebook["a"] if per_speaker else codebook).apply != "none"
    NPZ.check(path, per_speaker=per_speaker, normalised=normalised)
    with pytest.raises(InputError, match=f"^final: .*{message}"):
        form.check(Path("final"), per_speaker=per_speaker, normalised=normalised)
    with pytest.raises(InputError, match=message) as caught:
        form.write(path, codebook)
    assert path.name not in str(caught.value)


def test_no_speakers_and_centroids_past_float32_are_refused(path):
    with pytest.raises(InputError, match="no speaker"):
        NPZ.write(path, {})
    with pytest.raises(InputError, match="not finite in float32"):
        CODEBOOK_FORMATS["joblib"].write(path, Codebook(CENTRES * 1e60))


def test_the_joblib_export_names_only_public_classes(path):
    CODEBOOK_FORMATS["joblib"].write(path, MODEL)
    instructions = list(pickletools.genops(path.read_bytes()))
    assert max(code.proto for code, _, _ in instructions) <= 4
    assert {name for code, name, _ in instructions if "GLOBAL" in code.name} == {
        "sklearn.cluster MiniBatchKMeans",
        "numpy ndarray",
        "builtins bytearray",
    }


def test_the_flat_index_is_what_faiss_writes(path):
    index = faiss.IndexFlatL2(3)
    index.add(MODEL.centroids)
    CODEBOOK_FORMATS["faiss"].write(path, MODEL)
    assert path.read_bytes() == faiss.serialize_index(index).tobytes()
