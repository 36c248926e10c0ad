"""One reading of a split's merged labels, which the checks and the plots share until the files change."""

from pathlib import Path

import numpy as np

from kmassets.core.arrays import Int64s
from kmassets.core.corpus import Utterance, shard_name
from kmassets.core.errors import InputError
from kmassets.core.rows import Batch
from kmassets.stages.evaluate.evaluation import count_units
from kmassets.stages.job import Job
from kmassets.stages.project.project import Project
from kmassets.store.receipt import Facts, read_receipt
from kmassets.store.task import Draft, Task

_TIMED_UTTERANCES = 200
_FAIRSEQ_SAMPLE_RATE = 16_000


def scan_labels(project: Project, job: Job, split: str) -> Facts:
    """``lines``, the manifest's ``listed`` lines, each unit's ``sizes``, and some (id, labels, seconds) ``timed``."""
    labels, table, ids = (project.out / "labels" / f"{split}.{suffix}" for suffix in ("km", "tsv", "ids"))

    def scan(_draft: Draft) -> Facts:
        counts, lengths = count_units(labels)
        listed = _lines(table) - 1 if table.exists() else _lines(ids) if ids.exists() else None
        timed = _timed(project, split, lengths)
        return {"lines": len(lengths), "listed": listed, "sizes": counts.frames.tolist(), "timed": timed}

    return job.ensure(Task(project.out, f"{split}.scan", {}, [str(path) for path in (labels, table, ids)]), scan).facts


def _lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for _ in file)


def _timed(project: Project, split: str, lengths: Int64s) -> list[tuple[str, int, float]]:
    """Utterances from all over the split, as far as their audio is known."""
    nshard, start, timed = project.nshards[split], 0, []
    chosen = Batch(len(lengths), min(len(lengths), _TIMED_UTTERANCES)).positions() if len(lengths) else lengths
    for rank in range(nshard):
        receipt = read_receipt(project.out / "labels", f"{shard_name(split, rank, nshard)}.km")
        if receipt is None or not receipt.facts["root"]:
            break
        rows = receipt.facts["utterances"]
        for line in chosen[slice(*np.searchsorted(chosen, [start, start + len(rows)]))]:
            utterance = Utterance(*rows[line - start])
            if (seconds := _seconds(utterance)) is not None:
                timed.append((utterance.id, int(lengths[line]), seconds))
        start += len(rows)
    return timed


def _seconds(utterance: Utterance) -> float | None:
    from kmassets.frontends.audio import probe

    try:
        samples, rate = probe(utterance)
    except InputError:  # A manifest of stored features may name audio that is on another machine.
        return utterance.samples and utterance.samples / _FAIRSEQ_SAMPLE_RATE
    return samples / rate
