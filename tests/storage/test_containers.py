"""Archives and tables at addresses, against an S3 server on loopback."""

from pathlib import Path

import pytest

from benchmarks import packing
from kmassets.core import block_cache, objects
from tests.corpora import read_lines, visible_files, write_voices


@pytest.fixture
def recordings(kmassets):
    files = sorted(write_voices("c").rglob("*.wav"))
    kmassets("fit", "c", "-k", 6, "--effort", "quick", "-o", "km.npz")
    kmassets("label", "c", "--model", "km.npz", "-o", "local")
    return [(f"{file.parent.name}-{file.stem}", file.parent.name, file) for file in files]


@pytest.mark.parametrize("kind", ["NeMo tarred", "Parquet", "Arrow"])
def test_the_labels_are_those_of_loose_files(kmassets, bucket, recordings, kind):
    packing.CONTAINERS[kind](recordings, Path("set"), 9)
    kmassets("label", bucket.put_folder("set"), "--model", "km.npz", "-o", "out")
    assert read_lines("out/train.km") == read_lines("local/train.km")


def test_a_missing_archive_is_named_and_only_a_changed_one_is_fetched(kmassets, bucket, recordings):
    packing.webdataset([*recordings[:3], *recordings[5:2:-1], *recordings[6:]], Path("set"), 3)
    pattern = bucket.put_folder("set") + "/EN-B{000000..000002}.tar"
    command = "label", pattern, "--model", "km.npz", "-o", "out", "--shards", 3
    kmassets(*command)
    before = visible_files("out")
    bucket.delete("set/EN-B000001.tar")
    assert bucket / "set/EN-B000001.tar" in kmassets(*command, fails=True)
    assert visible_files("out") == before
    packing.webdataset(recordings, Path("set"), 3)
    bucket.put("set/EN-B000001.tar", Path("set/EN-B000001.tar").read_bytes())
    bucket.requests.clear()
    kmassets(*command)
    assert {path[-5:] for method, path in bucket.requests if method == "GET" and path.endswith(".tar")} == {"1.tar"}
    assert read_lines("out/train.km") == read_lines("local/train.km")


def test_an_archive_larger_than_memory_is_downloaded_once(kmassets, bucket, recordings, monkeypatch):
    monkeypatch.setattr(objects, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(block_cache, "MEMORY_BYTES", 40_000)
    packing.webdataset(recordings, Path("set"), 9)
    kmassets("label", bucket.put_folder("set"), "--model", "km.npz", "-o", "out")
    fetched = [path for method, path in bucket.requests if method == "GET" and path.endswith(".tar")]
    assert 4 < len(fetched) == -(-Path("set/EN-B000000.tar").stat().st_size // 20_000)
    assert read_lines("out/train.km") == read_lines("local/train.km")
