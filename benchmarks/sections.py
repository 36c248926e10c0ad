"""The registry of sections, and what each is given.

A section is a module with ``measure(run)``, which yields rows that JSON can hold, and ``render(rows)``, which gives
Markdown. It may also have ``plot(rows, images)``, which saves pictures in that folder.
"""

import importlib
from pathlib import Path
from typing import NamedTuple

CACHE = Path.home() / ".cache" / "kmassets-benchmarks"


class Run(NamedTuple):
    speech: Path
    threads: int
    """Every core that the process may use, for us and the peers alike."""
    small: bool
    long: bool

    @property
    def results(self):
        return CACHE / ("small-results" if self.small else "results")


class Section(NamedTuple):
    title: str
    module: str
    avx2_only: bool = False

    def load(self):
        return importlib.import_module(f"benchmarks.{self.module}")


SECTIONS = {
    "label": Section("Labelling", "label"),
    "no-vnni": Section("Labelling without VNNI", "no_vnni", avx2_only=True),
    "fit": Section("Fitting", "fit"),
    "front-ends": Section("Front ends", "features"),
    "commands": Section("Commands", "commands"),
    "scale": Section("Scale", "scale"),
    "formats": Section("Reading and writing", "files"),
    "ray": Section("Ray", "ray_fit"),
}
