"""textlesslib's deduplicated ``.units``, with the frames that each lasts in ``.durations``."""

from pathlib import Path

import numpy as np

from kmassets.core.arrays import Labels
from kmassets.core.quality import run_starts
from kmassets.formats.labels.interface import LabelForm
from kmassets.formats.labels.km import KmWriter, read_km


def runs(labels: Labels) -> tuple[Labels, Labels]:
    """One utterance's units with repeats dropped, and the frames that each lasts."""
    starts = np.flatnonzero(run_starts(labels, np.empty(0, np.int64)))
    return labels[starts], np.diff(starts, append=len(labels)).astype(np.int32)


def _convert(km: Path, units: Path, durations: Path) -> None:
    with units.open("wb") as units_file, durations.open("wb") as durations_file:
        unit_writer, duration_writer = KmWriter(units_file), KmWriter(durations_file)
        # The last run of an unfinished line may go on, so its last frame is put before the next block.
        held, held_duration = np.empty(0, np.int32), 0
        for block, block_ends in read_km(km):
            labels, ends = np.concatenate([held, block]), block_ends + len(held)
            starts = np.flatnonzero(run_starts(labels, ends))
            lengths = np.diff(starts, append=len(labels)).astype(np.int32)
            lengths[: len(held)] += held_duration - 1
            finished = len(starts) - (len(labels) > ends.max(initial=0))
            held, held_duration = labels[starts[finished:]], int(lengths[finished:].sum())
            run_ends = starts.searchsorted(ends)
            unit_writer.write(labels[starts[:finished]], run_ends)
            duration_writer.write(lengths[:finished], run_ends)


FORM = LabelForm("units", ("{split}.units", "{split}.durations"), _convert)
