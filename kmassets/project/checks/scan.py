"""One reading of a split's merged labels, which the checks and the plots share until the files change."""

import os
from dataclasses import dataclass
from pathlib import Path

from kmassets.analysis.checks import timed_exactly
from kmassets.analysis.evaluate.evaluation import count_units
from kmassets.core.rows import Batch
from kmassets.corpus.durations import Timed
from kmassets.execution.executor import Executor
from kmassets.formats.inputs.listing import folder_prefix
from kmassets.formats.labels.km import of_stream
from kmassets.project import graph
from kmassets.project.run import Run
from kmassets.stages.label.result import utterances_of
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import Receipt
from kmassets.store.stamps import look_at
from kmassets.store.task import Draft, Task

_WATCHED = 200


@dataclass(frozen=True)
class Scan:
    """What a label file and its manifest really hold, whatever their receipts say."""

    lines: int
    listed: int | None
    """The lines of the manifest."""
    sizes: list[int]
    """The frames of each unit."""
    timed: list[Timed]
    """A sample of the lines, each with the length of its audio."""
    audio: dict[str, tuple[int, int]]
    """The size and time of those lines' audio files, by their paths from the root."""


def scan_labels(run: Run, executor: Executor, split: str) -> dict[str, Scan]:
    """Scan a split's files in ``out/labels``. The keys are their names less ``.km``, such as ``train.L6``."""
    names = [of_stream(split, stream) for stream in run.result(graph.LABELS, split).streams]
    return {name: _scan_file(run, executor, split, name) for name in names}


def _scan_file(run: Run, executor: Executor, split: str, name: str) -> Scan:
    labels, table, ids = (run.project.out / "labels" / own for own in (f"{name}.km", f"{split}.tsv", f"{split}.ids"))

    ranks = run.result(graph.LABELS, split)
    root = ranks.ranks[0].facts.root or ""

    def scan(_draft: Draft) -> Scan:
        counts, lengths = count_units(labels)
        listed = _lines(table) - 1 if table.exists() else _lines(ids) if ids.exists() else None
        utterances = (utterances_of(ranks.ranks) if root else None) or ()
        # Audio that the project reads itself is watched already: a change to it gives new labels.
        count = 0 if run.result(graph.CORPUS, split).corpus.is_audio else min(len(utterances), len(lengths))
        paths = [utterances[line].path for line in Batch(count, min(count, _WATCHED)).positions()] if count else []
        audio = {path.removeprefix(folder_prefix(root)): look_at(path)[:2] for path in paths}
        return Scan(
            len(lengths), listed, counts.frames.tolist(), timed_exactly(utterances, lengths, ranks.rate), audio
        )

    def recheck(receipt: Receipt[Scan]) -> str | None:
        """The audio is not among the task's files. It may have been mended or cut, or have come within reach."""
        if any(look_at(os.path.join(root, path))[:2] != was for path, was in receipt.facts.audio.items()):  # noqa: PTH118
            return "the audio changed"
        return "a line was off" if ranks.rate and any(own.is_off(ranks.rate) for own in receipt.facts.timed) else None

    files = [str(path) for path in (labels, table, ids)]
    task = Task(
        run.project.out / PRIVATE / "checks", f"{name}.scan", Scan, "a check", inputs=files.copy, recheck=recheck
    )
    return executor.ensure(task, scan, on_device=False).facts


def _lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for _ in file)
