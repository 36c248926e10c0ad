"""Tar, Parquet and Arrow files at addresses."""

from tests.containers.mixed import write_mixed_set
from tests.corpora import read_lines


def test_containers_are_read_where_they_lie_and_not_fetched_again(kmassets, bucket):
    expected = write_mixed_set(kmassets)
    command = "label", bucket.put_folder("set"), "--model", "km.npz", "-o", "packed"
    kmassets(*command)
    assert read_lines("packed/train.km") == expected
    bucket.requests.clear()
    kmassets(*command)
    assert bucket.count("GET", (".tar", ".parquet", ".arrow")) == 0
    said = kmassets("features", bucket / "set/0/shards_00000000{0..2}.tar", "-o", "features", "--skip-bad")
    assert "from 3 utterances" in said
    assert "shards_000000002.tar: cannot be read (No such object)" in " ".join(said.split())
