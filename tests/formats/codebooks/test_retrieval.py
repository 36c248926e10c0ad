import json
import pickle
import tracemalloc

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.core.errors import InputError
from kmassets.formats.retrieval import read_speaker_numbers, rvc_index_name, write_rvc_index, write_so_vits_index
from tests.reference import nearest


def first_rows(rows, k):
    """A poor fit, which leaves lists short and empty."""
    return rows[:k]


@pytest.mark.parametrize(
    ("n_rows", "dim", "name"),
    [
        (10_000, 768, "added_IVF256_Flat_nprobe_1_声 1_v2.index"),
        (200_000, 256, "added_IVF5128_Flat_nprobe_1_声 1_v1.index"),
        (20, 256, "added_IVF1_Flat_nprobe_1_声 1_v1.index"),
    ],
)
def test_rvc_name(n_rows, dim, name):
    assert rvc_index_name(n_rows, "声 1", dim) == name


@pytest.mark.parametrize(
    ("experiment", "dim", "cause"), [("a", 39, "39 columns"), ("retrained", 256, "skips"), ("../a", 256, "file name")]
)
def test_names_that_rvc_would_not_find(experiment, dim, cause):
    with pytest.raises(InputError, match=cause):
        rvc_index_name(100, experiment, dim)


def test_the_index_is_what_faiss_writes(tmp_path):
    rng = np.random.default_rng(0)
    rows = (np.tile(np.eye(5, 8), (40, 1)) * 20 + rng.normal(size=(200, 8))).astype(np.float32)
    write_rvc_index(tmp_path / "index", rows, fit=first_rows, assign=nearest)
    expected = faiss.index_factory(8, "IVF5,Flat")
    expected.quantizer.add(rows[:5])
    expected.is_trained = True
    expected.add(rows)
    assert (tmp_path / "index").read_bytes() == faiss.serialize_index(expected).tobytes()


@settings(max_examples=40)
@given(n_rows=st.integers(1, 1500), distinct=st.sampled_from([1, 3, 1500]), outliers=st.integers(0, 20))
def test_no_list_is_short_and_each_row_is_in_its_nearest(tmp_path, n_rows, distinct, outliers):
    rng = np.random.default_rng(n_rows)
    rows = rng.normal(size=(distinct, 6)).astype(np.float32)[rng.integers(distinct, size=n_rows)]
    rows[:outliers] += 10 * rng.normal(size=rows[:outliers].shape)
    write_rvc_index(tmp_path / "index", rows, fit=first_rows, assign=nearest)
    index = faiss.read_index(str(tmp_path / "index"))
    np.testing.assert_array_equal(index.reconstruct_n(0, index.ntotal), rows)
    assert min(index.invlists.list_size(number) for number in range(index.nlist)) >= min(8, n_rows)
    centroids = index.quantizer.reconstruct_n(0, index.nlist).astype(np.float64)
    distances = np.square(rows[:, None] - centroids).sum(axis=2)
    for number in range(index.nlist):
        members = faiss.rev_swig_ptr(index.invlists.get_ids(number), index.invlists.list_size(number))
        np.testing.assert_array_equal(distances[members, number], distances[members].min(axis=1))


@pytest.mark.parametrize(("rows", "cause"), [(np.ones((0, 4)), "no frames"), (np.full((9, 4), 1e60), "not finite")])
def test_unusable_rows(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        write_rvc_index(tmp_path / "index", rows, fit=first_rows, assign=nearest)
    assert not list(tmp_path.iterdir())


def test_so_vits_index_is_written_without_a_copy_of_the_rows(tmp_path):
    rows = np.random.default_rng(0).normal(size=(4000, 256)).astype(np.float32)
    tracemalloc.start()
    write_so_vits_index(tmp_path / "pkl", [(5, rows)], fit=first_rows, assign=lambda r, c: np.arange(len(r)) % len(c))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 4
    np.testing.assert_array_equal(pickle.loads((tmp_path / "pkl").read_bytes())[5].reconstruct_n(0, 4000), rows)


def test_speaker_numbers_as_windows_saves_them(tmp_path):
    text = json.dumps({"model": {}, "spk": {"派蒙": 1, "a b": 0}}, ensure_ascii=False, indent=2)
    (tmp_path / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_speaker_numbers(tmp_path / "config.json") == {"派蒙": 1, "a b": 0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ('{"spk": {', "line 1"),
        ("[]", "no .spk. table"),
        ('{"spk": {"a": "0"}}', "'0' for a number"),
        ('{"spk": {"a": 0, "b": 0}}', "share number 0"),
    ],
)
def test_bad_config(tmp_path, text, cause):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_speaker_numbers(tmp_path / "config.json")
