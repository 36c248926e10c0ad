"""The section that reports the times of ``formats``."""

import tempfile
from pathlib import Path

from benchmarks.formats import time_formats
from benchmarks.report import seconds, table
from benchmarks.sections import CACHE


def measure(run):
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        yield from time_formats(Path(folder), 0.002 if run.small else 1)


def render(rows):
    return table(
        [
            {
                "Work": row["work"],
                "Size": row["size"],
                "Seconds": seconds(row["seconds"]),
                "The bytes alone": seconds(row["floor_s"]),
            }
            for row in rows
        ]
    )
