"""Our own file of each speaker's statistics. Unlike a Kaldi archive, it takes any name and loses no precision."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kmassets.core.moments import Moments
from kmassets.formats.untrusted import parsing


def write_speaker_table(path: Path, speakers: Mapping[str, Moments]) -> None:
    """Write an ``.npz`` of ``speakers``, ``count``, ``mean`` and ``variance``, with a row for each speaker."""
    names = sorted(speakers)
    count, mean, variance = ([getattr(speakers[name], key) for name in names] for key in ("count", "mean", "variance"))
    with path.open("wb") as file:
        np.savez(file, speakers=np.array(names, str), count=count, mean=mean, variance=variance)


def read_speaker_table(path: Path) -> dict[str, Moments]:
    """Read each speaker's statistics from a file that ``write_speaker_table`` wrote."""
    with parsing(path, "speakers' statistics"), np.load(path, allow_pickle=False) as table:
        rows = zip(table["speakers"].tolist(), table["count"].tolist(), table["mean"], table["variance"], strict=True)
        return {name: Moments(count, mean, variance) for name, count, mean, variance in rows}
