import json
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from kmassets.corpus.shards import audio
from kmassets.stages.fit import speakers
from kmassets.store.task import Task

COSTLY = {"features", "statistics", "a codebook", "speakers' codebooks", "labels", "a conversion"}


@dataclass
class Calls:
    """The work that was done. Merging ranks and looking at inputs do not count."""

    made: list = field(default_factory=list)
    decoded: list = field(default_factory=list)
    speakers: list = field(default_factory=list)

    def clear(self):
        for each in self.made, self.decoded, self.speakers:
            each.clear()


@pytest.fixture
def calls(monkeypatch):
    seen, make, extract, fit = Calls(), Task._make, audio._extract, speakers.fit_speakers  # noqa: SLF001

    def counted_make(task, *arguments, **options):
        if task.stage in COSTLY and not task.name.endswith((".checked", "train.km", "valid.km")):
            seen.made.append(f"{task.folder.name}/{task.name}")
        return make(task, *arguments, **options)

    def counted_extract(front_end, utterance, *arguments):
        seen.decoded.append(utterance.id)
        return extract(front_end, utterance, *arguments)

    def counted_fit(waiting, *arguments):
        seen.speakers.extend(waiting)
        return fit(waiting, *arguments)

    monkeypatch.setattr(Task, "_make", counted_make)
    monkeypatch.setattr(audio, "_extract", counted_extract)
    monkeypatch.setattr(speakers, "fit_speakers", counted_fit)
    return seen


@pytest.fixture(autouse=True)
def rerun(kmassets, tmp_path):
    """Unpacks the archive in the current folder. Runs again the commands that it lists under a name."""
    with tarfile.open(Path(__file__).with_name("stored.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    steps = json.loads((tmp_path / "steps.json").read_text())
    return lambda name: [kmassets(*command.split()) for command in steps[name]]
