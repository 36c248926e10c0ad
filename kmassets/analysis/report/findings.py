"""An evaluation cut down to what a page shows, as JSON values whose size does not follow the corpus or k."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.analysis.evaluate import evaluate
from kmassets.analysis.evaluate.comparison import reference_files
from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.analysis.figures import Figures
from kmassets.analysis.report.pictures import picture
from kmassets.core.arrays import Int64s
from kmassets.core.errors import InputError
from kmassets.core.pair_counts import PairCounts
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import of_stream
from kmassets.stages.label.result import Labels
from kmassets.stages.work import Result, Work, work_of
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task

MOST_UNITS = 16_384
"""The commonest are listed."""
_MOST_PHONES, _MOST_COLUMNS, _MOST_RANKS = 200, 1000, 400


class Scores(NamedTuple):
    """How well units agree with a reference."""

    pnmi: float
    phone_purity: float
    cluster_purity: float

    @classmethod
    def of(cls, figures: Figures | None) -> "Scores | None":
        """None where there was no reference."""
        return cls(*(figures[name] for name in cls._fields)) if figures and "pnmi" in figures else None


@dataclass(frozen=True)
class FindingsFacts:
    """What ``findings`` gave, and the figures of the labels that these replaced."""

    found: Figures
    previous: Figures | None
    others: dict[str, Figures] = field(default_factory=dict)
    """The figures of the streams after the first."""


@dataclass(frozen=True, repr=False, eq=False)
class Findings(Result):
    """A split's labels, measured."""

    file: LabelFile
    facts: FindingsFacts

    @property
    def scores(self) -> Scores | None:
        """Against the split's reference."""
        return Scores.of(self.facts.found["figures"])

    @property
    def previous_scores(self) -> Scores | None:
        """Those of the codebook that this one replaced."""
        return Scores.of(self.facts.previous)

    def describe(self) -> Iterator[str]:
        """See ``Result``."""
        if self.scores:
            before = [f" (was {value:.4f})" for value in self.previous_scores or ()] or [""] * len(self.scores)
            parts = map("{} {:.4f}{}".format, ("PNMI", "phone purity", "cluster purity"), self.scores, before)
            yield f"Units of {of_stream(self.file.split, self.file.stream)} against its reference: {', '.join(parts)}."


def measure_labels(labels: Labels, reference: Path | None, previous: Path | None, folder: Path) -> Work[Findings]:
    """Read merged labels once, and keep what was found in ``folder``. ``previous`` is an earlier codebook's file."""

    def measure(_draft: Draft, _executor: Executor) -> FindingsFacts:
        found, before = findings(labels.path, reference), None
        with suppress(InputError):  # The reference may have moved on with the corpus.
            before = findings(previous, reference)["figures"] if previous else None
        later = list(labels.files.items())[1:]
        return FindingsFacts(found, before, {stream: findings(path, reference)["figures"] for stream, path in later})

    file = LabelFile(labels.path)
    settings = Settings.of(labels=labels.id, reference=bool(reference), previous=previous and previous.parent.name)
    settings |= Settings.of(subwords=labels.model and labels.model.record.id)
    task = Task(folder, labels.path.stem, FindingsFacts, "figures", settings, lambda: reference_files(reference))
    return work_of(task, measure, lambda receipt: Findings([receipt], None, file, receipt.facts), on_device=False)


def findings(
    labels: Path, reference: Path | None, k: int | None = None, manifest: Path | None = None, rate: float | None = None
) -> Figures:
    """The ``figures``, the commonest ``units`` with their ``counts``, curves of their use, and any phone ``map``."""
    found = evaluate(labels, reference=reference, manifest=manifest, upsample=None, rate=rate, k=k)
    order = np.argsort(-found.unit_counts, kind="stable")
    ranks = np.unique(np.linspace(1, found.figures["units_used"], _MOST_RANKS).astype(np.int64))
    shares = found.unit_counts[order] / found.figures["frames"]
    units = np.sort(order[:MOST_UNITS])
    return {
        "figures": found.figures,
        "usage": list(zip(ranks.tolist(), (len(shares) * shares[ranks - 1]).tolist(), strict=True)),
        "coverage": list(zip(ranks.tolist(), shares.cumsum()[ranks - 1].round(6).tolist(), strict=True)),
        "units": units.tolist(),
        "counts": found.unit_counts[units].tolist(),
        "map": found.table and _phone_map(found.table, found.phones, units),
    }


def _phone_map(table: PairCounts, names: Sequence[str], units: Int64s) -> Figures:
    """Units are sorted by their commonest phone, so that a good codebook shows a dark staircase."""
    phone_frames, unit_frames = np.zeros(table.shape[0], np.int64), np.zeros(table.shape[1], np.int64)
    for phones, columns, counts in table.cells():
        np.add.at(phone_frames, phones, counts)
        np.add.at(unit_frames, columns, counts)
    phones = np.argsort(-phone_frames, kind="stable")[: min(_MOST_PHONES, np.count_nonzero(phone_frames))]
    matrix = table.select(phones, units)
    seen = matrix.any(axis=0)
    if not seen.any():
        return {}
    # Phones that are no unit's commonest go last, where they leave no gaps in the stairs.
    rows = np.argsort(~np.isin(np.arange(len(phones)), matrix[:, seen].argmax(axis=0)), kind="stable")
    matrix, units, phones = matrix[rows][:, seen], units[seen], phones[rows]
    best, purity = matrix.argmax(axis=0), matrix.max(axis=0) / unit_frames[units]
    order = np.lexsort((-purity, best))
    starts = np.arange(0, len(units), -(-len(units) // _MOST_COLUMNS))
    shares = np.add.reduceat(matrix[:, order], starts, axis=1) / np.add.reduceat(unit_frames[units[order]], starts)
    own = Counter(best.tolist())
    return {
        "picture": picture(np.sqrt(shares)),
        "phones": [(names[phone], own[row]) for row, phone in enumerate(phones.tolist())],
        "units_a_column": -(-len(units) // _MOST_COLUMNS),
        "columns": units[order[starts]].tolist(),
        "best": list(zip(units.tolist(), best.tolist(), purity.round(3).tolist(), strict=True)),
    }
