"""The registry of sections, and what each is given.

A section is a module with ``measure(run)``, which yields rows that JSON can hold, and ``render(rows)``, which gives
Markdown. It may also have ``plot(rows, images)``, which saves pictures in that folder.
"""

import importlib
import tempfile
from contextlib import contextmanager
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

    @contextmanager
    def scratch(self):
        """A folder on the cache's disk, since the temporary folder may be in memory."""
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            yield Path(folder)


class Section(NamedTuple):
    title: str
    module: str
    avx2_only: bool = False

    def load(self):
        return importlib.import_module(f"benchmarks.{self.module}")


SECTIONS = {
    "encoders": Section("From audio to units", "encoders"),
    "label": Section("Labelling", "label"),
    "no-vnni": Section("Labelling without VNNI", "no_vnni", avx2_only=True),
    "fit": Section("Fitting", "fit"),
    "vectors": Section("Vectors", "vectors"),
    "front-ends": Section("Front ends", "front_ends"),
    "commands": Section("Commands", "commands"),
    "scale": Section("Scale", "scale"),
    "streams": Section("Several streams", "streams"),
    "formats": Section("Reading and writing", "formats"),
    "containers": Section("Archives and tables", "containers"),
    "quality": Section("Evaluating and sweeping", "quality"),
    "interfaces": Section("Every step", "interfaces"),
    "variations": Section("Every feature", "variations"),
    "projects": Section("Projects", "projects"),
    "large-corpus": Section("A million utterances", "large_corpus"),
    "ray": Section("Ray", "ray_fit"),
}
