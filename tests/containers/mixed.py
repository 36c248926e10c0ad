from pathlib import Path

from benchmarks import packing
from tests.corpora import read_lines, write_voices


def write_mixed_set(kmassets):
    """Writes ``set``, of tar, Parquet and Arrow files, and ``km.npz``. Returns the labels of the loose files."""
    speech = [(f"{file.parent.name}-{file.stem}", "", file) for file in sorted(write_voices("audio").rglob("*.wav"))]
    for number, pack in enumerate((packing.wenet, packing.snappy_parquet, packing.arrow)):
        pack(speech[3 * number : 3 * number + 3], Path("set", str(number)), 2)
    kmassets("fit", "audio", "-k", 6, "-o", "km.npz")
    kmassets("label", "audio", "--model", "km.npz", "-o", "loose")
    return read_lines("loose/train.km")
