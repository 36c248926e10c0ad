import io
import pickle
import struct
import subprocess
import sys
import tracemalloc
import zlib
from collections import OrderedDict
from pathlib import Path

import faiss
import joblib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kmassets.core import inert_pickle
from kmassets.core.codebook import Codebook, FrameKind
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.formats.codebooks import CODEBOOK_FORMATS, read_codebook
from kmassets.formats.statistics import is_statistics
from tests.formats.codebooks.damage import altered, cut

FRAMES = np.random.default_rng(0).normal(size=(60, 5))
CENTRES = FRAMES[:4].astype(np.float32)


def fitted(estimator=KMeans, dtype=np.float32):
    return estimator(4, n_init=1, random_state=np.random.RandomState(0)).fit(FRAMES.astype(dtype))


def assert_centroids(model, expected):
    np.testing.assert_array_equal(model.centroids, expected, strict=True)
    assert model.centroids.flags.c_contiguous


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("name", "k", "offset", "first"),
    [
        ("km_100h_c500/km_feat_layer_20", 500, 767, [-6.3764687, 128.43462]),
        ("km_100h_c128/km_feat_layer_22", 128, 765, [8.94815, 200.86726]),
        ("hubert_22_km_512_new", 512, 636, [-7.334765, 164.52815]),
    ],
)
def test_published_models(data, name, k, offset, first):
    path = data / "kmeans" / name
    model = read_codebook(path)
    assert_centroids(model, np.fromfile(path, "<f4", k * 1024, offset=offset).reshape(k, 1024))
    np.testing.assert_array_equal(model.centroids[0, :2], np.float32(first))
    assert model.kind == FrameKind()
    assert not is_statistics(path)


def test_published_model_gives_the_known_labels(data):
    centroids = read_codebook(data / "kmeans/km_100h_c500/km_feat_layer_20").centroids.astype(np.float64)
    frames = np.load(data / "fairseq/hubert_tests/sample.large.L20.npy")
    labels = [np.square(centroids - frame).sum(axis=1).argmin() for frame in frames]
    assert (len(set(labels)), sum(labels)) == (231, 126_162)


@pytest.mark.parametrize("compress", [0, 1, 3, 6, 9, "gzip", "bz2", "lzma", "xz"])
@pytest.mark.parametrize(("estimator", "dtype"), [(KMeans, np.float64), (MiniBatchKMeans, np.float32)])
def test_joblib_files(path, estimator, dtype, compress):
    model = fitted(estimator, dtype)
    model.feature_names_in_ = np.array(list("abcde"), dtype=object)  # A pickle within the pickle.
    joblib.dump(model, path, compress=compress)
    assert_centroids(read_codebook(path), model.cluster_centers_)
    assert not is_statistics(path)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("dump", [pickle.dump, joblib.dump])
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, lambda centres: centres.astype(">f4")])
def test_every_protocol_and_layout(path, protocol, dump, layout):
    model = fitted()
    model.cluster_centers_ = layout(CENTRES)
    with path.open("wb") as file:
        dump(model, file, protocol=protocol)
    assert_centroids(read_codebook(path), CENTRES)


@pytest.mark.parametrize("value", [CENTRES, {"cluster_centers_": CENTRES, "counts": {1: {2}}}])
@pytest.mark.parametrize("dump", [joblib.dump, torch.save])
def test_centres_without_an_estimator(path, dump, value):
    dump(value, path)
    assert_centroids(read_codebook(path), CENTRES)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("table", [dict, OrderedDict])
def test_so_vits_files_take_the_width_from_the_centres(path, zipped, table):
    centres = {"派蒙 (v2)": CENTRES, "cluster_centers_": FRAMES[:2]}
    entries = table(
        (name, {"n_features_in_": 12_345, "_n_threads": 4, "cluster_centers_": array})
        for name, array in centres.items()
    )
    torch.save(entries, path, _use_new_zipfile_serialization=zipped)
    speakers = read_codebook(path)
    assert list(speakers) == list(centres)
    for name, array in centres.items():
        assert_centroids(speakers[name], array)


@pytest.mark.parametrize(("stored", "wide"), [("f2", "f4"), ("u1", "f4"), (">f4", "f4"), ("i4", "f8"), ("f8", "f8")])
def test_npy_keeps_every_value(tmp_path, stored, wide):
    array = np.asfortranarray(np.abs(FRAMES * 30).astype(stored))
    np.save(tmp_path / "c.npy", array)
    assert_centroids(read_codebook(tmp_path / "c.npy"), array.astype(wide))


def test_flat_index_from_faiss(path):
    index = faiss.IndexFlatL2(5)
    index.add(CENTRES)
    faiss.write_index(index, str(path))
    assert_centroids(read_codebook(path), CENTRES)


class Touch:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return exec, (f"open({str(self.marker)!r}, 'w').close()",)


@pytest.mark.parametrize("dump", [joblib.dump, torch.save])
def test_code_in_a_pickle_does_not_run(path, tmp_path, dump):
    marker = tmp_path / "ran"
    model = fitted()
    model.extra = Touch(marker)
    dump(model, path)
    assert_centroids(read_codebook(path), model.cluster_centers_)
    dump(Touch(marker), path)
    with pytest.raises(InputError, match="no numpy matrix"):
        read_codebook(path)
    assert not marker.exists()
    pickle.loads(pickle.dumps(Touch(marker)))  # An ordinary load does run it.
    assert marker.exists()


def saved(save, value):
    file = io.BytesIO()
    save(value, file)
    return file.getvalue()


def as_npy(array):
    return saved(lambda value, file: np.save(file, value), array)


def as_index(index):
    return faiss.serialize_index(index).tobytes()


def claiming(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    return saved(lambda value, file: np.lib.format.write_array_header_1_0(file, value), header)


def joblib_claiming_more_rows():
    content = saved(lambda value, file: joblib.dump(value, file, protocol=2), np.zeros((4, 60_000), "u1"))
    return content.replace(b"K\x04M\x60\xea", b"J\x00\x00\x00\x01M\x60\xea")


REFUSALS = {
    "is empty": lambda: b"",
    "not a .npz": lambda: b"<html>Not found</html>",
    "git lfs pull": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "unpack it first": lambda: zlib.compress(as_npy(CENTRES)),
    "lz4 -d": lambda: b"\x04\x22\x4d\x18....",
    "centroid 1 holds NaN": lambda: as_npy(np.array([[0.0], [np.nan]])),
    "centroid 0 holds NaN": lambda: pickle.dumps(np.array([[np.inf]])),
    r"shape \(5,\)": lambda: as_npy(np.ones(5)),
    r"shape \(0, 5\)": lambda: as_npy(np.ones((0, 5))),
    "other values than real numbers": lambda: as_npy(np.ones((2, 2), complex)),
    "than real numbers of at most 64 bits": lambda: as_npy(np.ones((2, 2), object)),
    "65,537 columns": lambda: as_npy(np.ones((1, 65_537), "u1")),
    "past the limits": lambda: claiming((2**24 + 1, 8)),
    "ends 4,398,046,511,104 bytes early": lambda: claiming((2**24, 2**16)),
    "ends 1,006,": joblib_claiming_more_rows,
    "ends 1,099,511,627,776 bytes": lambda: zlib.compress(b"\x80\x05\x96" + struct.pack("<Q", 2**40)),
    "before it was fitted": lambda: saved(joblib.dump, KMeans(4)),
    "no numpy matrix": lambda: saved(joblib.dump, make_pipeline(StandardScaler(), fitted()).fit(FRAMES)),
    "no numpy matrix of": lambda: saved(torch.save, torch.nn.Linear(2, 2).state_dict()),
    "not named by text": lambda: saved(torch.save, {0: {"cluster_centers_": CENTRES}}),
    "not a codebook of ours": lambda: saved(lambda value, file: np.savez(file, value), CENTRES),
    "inner product": lambda: as_index(faiss.IndexFlatIP(5)),
    "before it was trained": lambda: as_index(faiss.index_factory(5, "IVF2,Flat")),
    # A key of 2**100 leaves, which Python's own loader would hash for ever.
    "holds no numpy": lambda: b"\x80\x02})" + b"q\x00h\x00\x86" * 100 + b"Ns.",
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_name_the_cause_and_allocate_little(path, cause):
    path.write_bytes(REFUSALS[cause]())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause) as caught:
            read_codebook(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert caught.value.place == str(path)
    assert peak < 2**26


def test_an_endless_pickle_is_refused(path, monkeypatch):
    monkeypatch.setattr(inert_pickle, "MAX_INSTRUCTIONS", 1000)
    path.write_bytes(zlib.compress(b"\x80\x02" + b"N" * 10**6))
    with pytest.raises(InputError, match="1,000 instructions"):
        read_codebook(path)


def test_missing_file_and_folder(path):
    with pytest.raises(InputError, match="No such file"):
        read_codebook(path)
    with pytest.raises(InputError, match="not a regular file"):
        read_codebook(path.parent)


def test_no_heavy_library_is_imported(tmp_path):
    joblib.dump(fitted(), tmp_path / "km", compress=3)
    script = """
import sys
from pathlib import Path
from kmassets.formats.codebooks import choose_format, read_codebook
model = read_codebook(Path("km"))
for path in map(Path, ["a.npz", "a.npy", "a.bin", "a.index", "a.pt"]):
    choose_format(path).write(path, {"a": model} if path.suffix == ".pt" else model)
    read_codebook(path)
print(sorted({"torch", "sklearn", "faiss", "scipy", "numba"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "[]"


def ids(codebook):
    return codebook.id if isinstance(codebook, Codebook) else {name: model.id for name, model in codebook.items()}


@pytest.fixture(
    scope="module", params=["npz", "npz speakers", "npy", "joblib", "so-vits-svc speakers", "faiss", "real", "zlib"]
)
def sample(request, tmp_path_factory):
    """A path to scribble on, a whole file's content, and what that holds."""
    path = tmp_path_factory.mktemp("damage") / request.param
    name, _, per_speaker = request.param.partition(" ")
    if name in CODEBOOK_FORMATS:
        model = Codebook(CENTRES, FrameKind("mfcc", {"dither": 0}, 100))
        if name == "npz":
            model = Codebook(CENTRES, model.kind, "global", Moments(60, FRAMES.mean(0), FRAMES.var(0)))
        CODEBOOK_FORMATS[name].write(path, {"a": model, "b": model} if per_speaker else model)
    else:
        joblib.dump(KMeans(4, random_state=0).fit(FRAMES), path, compress=name == "zlib")
    return path, path.read_bytes(), ids(read_codebook(path))


def read_or_refuse(path: Path, content):
    path.write_bytes(content)
    try:
        codebook = read_codebook(path)
        models = [codebook] if isinstance(codebook, Codebook) else list(codebook.values())
    except InputError:
        return None
    assert all(model.centroids.ndim == 2 and np.isfinite(model.centroids).all() for model in models)
    return ids(codebook)


@given(draws=st.data())
def test_a_cut_file_is_never_misread(sample, draws):
    path, content, whole = sample
    assert read_or_refuse(path, draws.draw(cut(content))) in (None, whole)


@given(draws=st.data())
def test_an_altered_file_gives_sound_centroids_or_our_error(sample, draws):
    path, content, whole = sample
    result = read_or_refuse(path, draws.draw(altered(content)))
    if content.startswith(b"PK") or path.name == "zlib":  # These have checksums.
        assert result in (None, whole)
