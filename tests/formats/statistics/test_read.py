import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.codebook import Codebook
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.formats.codebooks import CODEBOOK_FORMATS
from kmassets.formats.statistics import STATISTICS_FORMATS, is_statistics, read_statistics
from tests.formats.codebooks.damage import altered, cut

FRAMES = np.random.default_rng(0).normal(3, 2, size=(50, 4))
MOMENTS = Moments(50, FRAMES.mean(0), FRAMES.var(0))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "statistics"


def values(statistics):
    if isinstance(statistics, Moments):
        return statistics.count, statistics.mean.tolist(), statistics.variance.tolist()
    return {name: values(moments) for name, moments in statistics.items()}


def test_real_am_mvn(data):
    moments = read_statistics(data / "cmvn/funasr_paraformer_large_online/am.mvn")
    assert moments.count is None
    assert (moments.mean[0], 1 / moments.std[0]) == pytest.approx((8.311879, 0.155775), rel=1e-12)
    np.testing.assert_array_equal(moments.mean, np.tile(moments.mean[:80], 7))
    np.testing.assert_array_equal(moments.variance, np.tile(moments.variance[:80], 7))


def test_real_fairseq(data):
    moments = read_statistics(data / "cmvn/fairseq/gcmvn.npz")
    assert (moments.count, len(moments.mean)) == (None, 80)
    assert (moments.mean[0], moments.std[0]) == (np.float32(3.7141242), np.float32(6.609535))


def first_espnet_sums(path):
    with np.load(path) as arrays:
        return float(arrays["sum"][0]), float(arrays["sum_square"][0])


@pytest.mark.parametrize(
    ("name", "width", "count", "first_sums"),
    [
        ("wenet/global_cmvn", 80, 54_068_199, lambda _: (533748832, 5413303296)),
        ("kaldi_text/global_cmvn.stats", 40, 1.679838e9, lambda _: (1.682383e11, 1.741141e13)),
        ("kaldi_binary/cmvn.ark", 83, 393_791_968, lambda path: np.fromfile(path, "<f4", offset=15)[::84].tolist()),
        ("espnet/feats_stats.npz", 80, 1_045_439_619, first_espnet_sums),
    ],
)
def test_real_sums(data, name, width, count, first_sums):
    path = data / "cmvn" / name
    moments = read_statistics(path)
    total, squares = first_sums(path)
    assert is_statistics(path)
    assert (moments.count, len(moments.mean)) == (count, width)
    assert moments.mean[0] == pytest.approx(total / count, rel=1e-12)
    assert moments.variance[0] == pytest.approx(squares / count - (total / count) ** 2, rel=1e-12)


def test_an_archive_of_features_is_not_statistics(data):
    with pytest.raises(InputError, match="two rows"):
        read_statistics(data / "kaldi/arks/tests/data/feats.ark")


def test_text_archive_of_speakers(path):
    path.write_text("PK甲  [\n  4 2 \n  10 0 ]\nb  [\n  3 3 \n  3 0 ]\n", encoding="utf-8")
    assert values(read_statistics(path)) == {"PK甲": (2, [2], [1]), "b": (3, [1], [0])}


def test_npy_of_kaldis_matrix_is_told_from_two_centroids(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, [[4.0, 2], [10, 0]])
    assert is_statistics(path)
    assert values(read_statistics(path)) == (2, [2], [1])
    for centroids in (FRAMES[:2], [[4.0, 2], [-10, 0]], np.eye(3)):
        np.save(path, centroids)
        assert not is_statistics(path)


@pytest.mark.parametrize("name", ["npz", "npy", "joblib", "so-vits-svc", "faiss"])
def test_codebooks_are_not_statistics(path, name):
    model = Codebook(FRAMES, apply="global", moments=MOMENTS) if name == "npz" else Codebook(FRAMES)
    CODEBOOK_FORMATS[name].write(path, {"a": model} if name == "so-vits-svc" else model)
    assert not is_statistics(path)
    with pytest.raises(InputError, match="not a FunASR"):
        read_statistics(path)


@pytest.mark.parametrize("name", ["funasr", "am-mvn", "wenet", "kaldi-text"])
@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.replace("\n", " \n\n"),
        lambda text: text.replace(" ", " \t").rstrip(),
    ],
)
def test_text_as_editors_save_it(path, name, retype):
    STATISTICS_FORMATS[name].write(path, MOMENTS)
    clean = values(read_statistics(path))
    path.write_bytes(retype(path.read_text()).encode())
    assert values(read_statistics(path)) == clean


def test_am_mvn_as_funasr_writes_it_under_numpy_2(path):
    STATISTICS_FORMATS["am-mvn"].write(path, MOMENTS)
    clean = values(read_statistics(path))
    path.write_text(re.sub(r"-?\d+\.\d+", r"np.float32(\g<0>)", path.read_text()))
    assert values(read_statistics(path)) == clean


def wenet(sums, squares, count):
    return json.dumps({"mean_stat": sums, "var_stat": squares, "frame_num": count})


REFUSALS = {
    "is empty": lambda: "",
    "neither FunASR's": lambda: '{"mean": [1]}',
    "lacks 'total_frames'": lambda: '{"mean_stats": [1], "var_stats": [1]}',
    "frame count is 0": lambda: wenet([0], [0], 0),
    r"shapes \(2,\) and \(1,\)": lambda: wenet([1, 1], [1], 1),
    "column 1 has no finite": lambda: wenet([1, float("nan")], [1, 1], 1),
    "column 0 has a negative variance": lambda: wenet([9], [2], 1),
    "65,537 columns": lambda: wenet([0] * 65_537, [0] * 65_537, 1),
    "past the limit of 16,777,216 bytes": lambda: '{"' + "a" * 2**24,
    "0 whole <Rescale>": lambda: "<AddShift> 1 1 [ 1 ] <Rescale> 1 1 [ 1",
    "announces 2 values and has 1": lambda: "<AddShift> 2 2 [ 1 ]",
    "infinity for column 0": lambda: "<AddShift> 1 1 [ 1 ] <Rescale> 1 1 [ inf ]",
    "column 0 has no finite": lambda: "<AddShift> 1 1 [ 1 ] <Rescale> 1 1 [ 0 ]",
    "does not end in the 0": lambda: "[ 1 2\n 3 4 ]",
    "speaker a is in it twice": lambda: "a [ 1 1\n 1 0 ]\n" * 2,
    "under the key b, its frame count is 0": lambda: "a [ 1 1\n 1 0 ]\nb [ 0 0\n 0 0 ]\n",
    "give the archive": lambda: "a /data/cmvn.ark:2\n",
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_name_the_cause(path, cause):
    path.write_text(REFUSALS[cause]())
    with pytest.raises(InputError, match=cause) as caught:
        read_statistics(path)
    assert caught.value.place == str(path)


@pytest.fixture(scope="module", params=[*STATISTICS_FORMATS, "kaldi speakers"])
def sample(request, tmp_path_factory):
    """A path to scribble on, a whole file's content, and what that holds."""
    path = tmp_path_factory.mktemp("damage") / "statistics"
    name, _, per_speaker = request.param.partition(" ")
    STATISTICS_FORMATS[name].write(path, {"a": MOMENTS, "b": MOMENTS} if per_speaker else MOMENTS)
    return path, path.read_bytes(), values(read_statistics(path))


@given(draws=st.data())
def test_a_cut_file_is_never_misread(sample, draws):
    path, content, whole = sample
    path.write_bytes(draws.draw(cut(content)))
    try:
        result = values(read_statistics(path))
    except InputError:
        return
    # An archive cut between two speakers is a whole archive of fewer.
    assert result == whole or result == {"a": whole["a"]}


@given(draws=st.data())
def test_an_altered_file_gives_sound_moments_or_our_error(sample, draws):
    path, content, _ = sample
    path.write_bytes(draws.draw(altered(content)))
    try:
        result = read_statistics(path)
    except InputError:
        return
    for moments in [result] if isinstance(result, Moments) else result.values():
        assert np.isfinite([moments.mean, moments.variance]).all()
        assert (moments.variance >= 0).all()
