import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.formats.statistics import STATISTICS_FORMATS, choose_format, is_statistics, read_statistics, scp_text
from tests.formats.consumers.loaders import NORMALISERS, kaldi_matrix

FRAMES = np.random.default_rng(0).normal(3, 2, size=(50, 4))
WITHOUT_COUNT = {"am-mvn", "fairseq"}
KALDI = STATISTICS_FORMATS["kaldi"]


def moments_of(frames):
    frames = frames.astype(np.float64)
    return Moments(len(frames), frames.mean(0), frames.var(0))


MOMENTS = moments_of(FRAMES)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "partial.tmp"


@pytest.mark.parametrize("name", STATISTICS_FORMATS)
def test_exports_read_back_and_repeat_byte_for_byte(path, monkeypatch, name):
    form = STATISTICS_FORMATS[name]
    assert choose_format(Path("out", form.file_name)) is choose_format(path, name.upper()) is form
    form.write(path, MOMENTS)
    assert is_statistics(path)
    back = read_statistics(path)
    assert back.count == (None if name in WITHOUT_COUNT else 50)
    precision = 1e-6 if name in WITHOUT_COUNT else 1e-13  # Those two hold float32.
    np.testing.assert_allclose([back.mean, back.variance], [MOMENTS.mean, MOMENTS.variance], rtol=precision)
    monkeypatch.setattr(time, "time", lambda: 2e9)
    form.write(path.with_name("other"), Moments(np.float64(50), MOMENTS.mean, MOMENTS.variance))
    assert path.with_name("other").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(("file", "to"), [("stats.json", None), ("stats.npz", None), ("cmvn.json", "gslm")])
def test_an_unclear_format_is_not_guessed(file, to):
    with pytest.raises(InputError, match="--to with one of funasr, am-mvn, wenet"):
        choose_format(Path(file), to)


@pytest.mark.parametrize("name", STATISTICS_FORMATS)
@settings(max_examples=30)
@given(frames=arrays(np.float32, (5, 3), elements=st.floats(-(2.0**50), 2.0**50, width=32)))
def test_consumers_get_finite_values_even_for_constant_columns(path, name, frames):
    STATISTICS_FORMATS[name].write(path, moments_of(frames))
    assert np.isfinite(NORMALISERS[name](path, frames).astype(np.float32)).all()
    assert np.isfinite(read_statistics(path).std).all()


def assert_refused(name, path, statistics, cause):
    form = STATISTICS_FORMATS[name]
    with pytest.raises(InputError, match=f"^final: .*{cause}"):
        form.check(Path("final"), statistics)
    with pytest.raises(InputError, match=f"^{form.file_name}: .*{cause}"):
        form.write(path, statistics)
    assert not path.exists()


@pytest.mark.parametrize("name", sorted(set(STATISTICS_FORMATS) - WITHOUT_COUNT))
def test_a_frame_count_is_not_invented(path, name):
    assert_refused(name, path, Moments(None, MOMENTS.mean, MOMENTS.variance), "needs a frame count")


@pytest.mark.parametrize("name", STATISTICS_FORMATS)
@pytest.mark.parametrize(("mean", "variance"), [(1e39, 1), (0, 1e80), (np.nan, 1), (0, np.nan)])
def test_values_past_float32_are_refused(path, name, mean, variance):
    moments = Moments(5, np.array([0, mean], float), np.array([1, variance], float))
    assert_refused(name, path, moments, "float32 for column 1")


def test_am_mvn_holds_no_subnormal_number(path):
    STATISTICS_FORMATS["am-mvn"].write(path, Moments(5, np.array([1e-42]), np.array([4.0])))
    assert path.read_text().splitlines()[4:7:2] == ["<LearnRateCoef> 0 [ 0.0 ]", "<LearnRateCoef> 0 [ 0.5 ]"]


def test_only_kaldi_holds_speakers(path):
    assert [name for name, form in STATISTICS_FORMATS.items() if form.per_speaker] == ["kaldi"]
    assert_refused("wenet", path, {"a": MOMENTS}, "not one for each speaker")
    assert_refused("kaldi", path, {"a b": MOMENTS}, "speaker 'a b' as a key")
    assert_refused("kaldi", path, {}, "at least one speaker")


@pytest.mark.parametrize("first", ["B", "PK", "<a>", "[a]", '{"a"}'])
def test_the_scp_points_at_each_speakers_matrix(tmp_path, first):
    frames = {"话者": FRAMES[:9], "é": FRAMES[9:20], first: FRAMES[20:]}
    speakers = {name: moments_of(rows) for name, rows in frames.items()}
    ark = tmp_path / "my 统计.ark"
    KALDI.write(ark, speakers)
    entries = [line.split(maxsplit=1) for line in scp_text(ark, speakers).splitlines()]
    assert [name for name, _ in entries] == sorted(frames, key=str.encode)
    for name, place in entries:
        file, offset = place.rsplit(":", 1)
        rows = frames[name]
        expected = [[*rows.sum(0), len(rows)], [*np.square(rows).sum(0), 0]]
        np.testing.assert_allclose(kaldi_matrix(Path(file), int(offset)), expected, rtol=1e-13)
    assert {name: moments.count for name, moments in read_statistics(ark).items()} == {"话者": 9, "é": 11, first: 30}
