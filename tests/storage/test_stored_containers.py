"""Tar, Parquet and Arrow files at addresses."""

from pathlib import Path

from benchmarks import packing
from tests.corpora import read_lines, write_voices


def test_containers_are_read_where_they_lie_and_not_fetched_again(kmassets, bucket):
    speech = [(f"{file.parent.name}-{file.stem}", "", file) for file in sorted(write_voices("audio").rglob("*.wav"))]
    for number, pack in enumerate((packing.wenet, packing.snappy_parquet, packing.arrow)):
        pack(speech[3 * number : 3 * number + 3], Path("set", str(number)), 2)
    kmassets("fit", "audio", "-k", 6, "-o", "km.npz")
    kmassets("label", "audio", "--model", "km.npz", "-o", "loose")
    command = "label", bucket.put_folder("set"), "--model", "km.npz", "-o", "packed"
    kmassets(*command)
    assert read_lines("packed/train.km") == read_lines("loose/train.km")
    bucket.requests.clear()
    kmassets(*command)
    assert bucket.count("GET", (".tar", ".parquet", ".arrow")) == 0
    said = kmassets("features", bucket / "set/0/shards_00000000{0..2}.tar", "-o", "features", "--skip-bad")
    assert "from 3 utterances" in said
    assert "shards_000000002.tar: cannot be read (No such object)" in " ".join(said.split())
