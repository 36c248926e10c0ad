"""One reading of a split's merged labels, which the checks and the plots share until the files change."""

from dataclasses import dataclass
from pathlib import Path

from kmassets.analysis.evaluate.evaluation import count_units
from kmassets.core.corpus import Utterance
from kmassets.corpus.durations import Timed, timed_sample
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import of_stream
from kmassets.project import graph
from kmassets.project.run import Run
from kmassets.stages.label.result import utterances_of
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import Receipt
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


def scan_labels(run: Run, executor: Executor, split: str) -> dict[str, Scan]:
    """Of the files in ``out/labels``, by their names less ``.km``: ``train``, or one such as ``train.L6`` a stream."""
    names = [of_stream(split, stream) for stream in run.result(graph.LABELS, split).streams]
    return {name: _scan_file(run, executor, split, name) for name in names}


def _scan_file(run: Run, executor: Executor, split: str, name: str) -> Scan:
    labels, table, ids = (run.project.out / "labels" / own for own in (f"{name}.km", f"{split}.tsv", f"{split}.ids"))

    def scan(_draft: Draft) -> Scan:
        counts, lengths = count_units(labels)
        listed = _lines(table) - 1 if table.exists() else _lines(ids) if ids.exists() else None
        ranks = run.result(graph.LABELS, split)
        utterances = utterances_of(ranks.ranks) or ()
        timed = timed_sample(utterances, lengths) if ranks.ranks[0].facts.root else []
        if doubted := {own.id for own in timed if ranks.rate and not own.plain and own.is_off(ranks.rate)}:
            exact = {own.id: _seconds(own) for own in utterances if own.id in doubted}
            timed = [own._replace(seconds=exact.get(own.id, own.seconds)) for own in timed]
        return Scan(len(lengths), listed, counts.frames.tolist(), timed)

    def recheck(receipt: Receipt[Scan]) -> str | None:
        """The cure of a wrong duration may be in the audio, which is not among these files."""
        rate = run.result(graph.LABELS, split).rate if receipt.facts.timed else None
        return "a line was off" if rate and any(each.is_off(rate) for each in receipt.facts.timed) else None

    files = [str(path) for path in (labels, table, ids)]
    task = Task(
        run.project.out / PRIVATE / "checks", f"{name}.scan", Scan, "a check", inputs=files.copy, recheck=recheck
    )
    return executor.ensure(task, scan, on_device=False).facts


def _seconds(utterance: Utterance) -> float:
    """By decoding it. The length of a compressed file is an estimate, which must not hold up the labels."""
    from kmassets.frontends.audio import open_audio

    with open_audio(utterance) as audio:
        return sum(len(block) for block, _ in audio.blocks(audio.sample_rate, "first")) / audio.sample_rate


def _lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for _ in file)
