"""One reading of a split's merged labels, which the checks and the plots share until the files change."""

from dataclasses import dataclass
from pathlib import Path

from kmassets.analysis.evaluate.evaluation import count_units
from kmassets.corpus.durations import Timed, timed_sample
from kmassets.execution.executor import Executor
from kmassets.project import graph
from kmassets.project.run import Run
from kmassets.stages.label.result import utterances_of
from kmassets.store.atomic import PRIVATE
from kmassets.store.task import Draft, Task


@dataclass(frozen=True)
class Scan:
    """What the files hold, whatever their receipts say."""

    lines: int
    listed: int | None
    """The lines of the manifest."""
    sizes: list[int]
    """The frames of each unit."""
    timed: list[Timed]


def scan_labels(run: Run, executor: Executor, split: str) -> Scan:
    """Of the files in ``out/labels``."""
    labels, table, ids = (run.project.out / "labels" / f"{split}.{suffix}" for suffix in ("km", "tsv", "ids"))

    def scan(_draft: Draft) -> Scan:
        counts, lengths = count_units(labels)
        listed = _lines(table) - 1 if table.exists() else _lines(ids) if ids.exists() else None
        ranks = run.result(graph.LABELS, split).ranks
        timed = timed_sample(utterances_of(ranks) or (), lengths) if ranks[0].facts.root else []
        return Scan(len(lengths), listed, counts.frames.tolist(), timed)

    files = [str(path) for path in (labels, table, ids)]
    task = Task(run.project.out / PRIVATE / "checks", f"{split}.scan", Scan, "a check", inputs=files.copy)
    return executor.ensure(task, scan, on_device=False).facts


def _lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for _ in file)
