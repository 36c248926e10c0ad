"""Measures a split's labels for a page, as JSON values whose size does not follow the corpus."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.analysis.checks import Balance
from kmassets.analysis.evaluate import evaluate
from kmassets.analysis.evaluate.comparison import watched
from kmassets.analysis.evaluate.description import compared_on
from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.analysis.figures import Figures
from kmassets.core.errors import InputError
from kmassets.execution.executor import Executor
from kmassets.formats.labels.km import of_stream
from kmassets.stages.label.result import Labels
from kmassets.stages.work import Result, Work, work_of
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task

_MOST_UNITS, _MOST_RANKS = 16_384, 400


class Scores(NamedTuple):
    """How well units agree with a reference."""

    pnmi: float
    phone_purity: float
    cluster_purity: float

    @classmethod
    def of(cls, figures: Figures | None) -> "Scores | None":
        """Take them from an evaluation's figures. None where there was no reference."""
        return cls(*(figures[name] for name in cls._fields)) if figures and "pnmi" in figures else None


@dataclass(frozen=True)
class FindingsFacts:
    """For each stream, what ``findings`` gave, and the figures of the labels that these replaced."""

    streams: dict[str, Figures]
    previous: dict[str, Figures]


@dataclass(frozen=True, repr=False, eq=False)
class Findings(Result):
    """The measurements of a split's labels."""

    file: LabelFile
    facts: FindingsFacts

    def named_scores(self) -> dict[str, float]:
        """Each stream's scores and the labels behind them, under names such as ``valid.L6/previous_pnmi``."""
        return {
            f"{of_stream(self.file.split, stream)}/{when}{name}": figures[name]
            for stream, found in self.facts.streams.items()
            for when, figures in (("", found["figures"]), ("previous_", self.facts.previous.get(stream, {})))
            if "pnmi" in figures
            for name in (*Scores._fields, "labels_compared")
        }

    def describe(self) -> Iterator[str]:
        """A line of scores for each stream, if the split has a reference."""
        for stream, found in self.facts.streams.items():
            now, earlier = found["figures"], self.facts.previous.get(stream, {})
            if scores := Scores.of(now):
                before = [f" (was {value:.4f})" for value in Scores.of(earlier) or ()] or [""] * len(scores)
                parts = map("{} {:.4f}{}".format, ("PNMI", "phone purity", "cluster purity"), scores, before)
                name, basis = of_stream(self.file.split, stream), compared_on(now)
                if Scores.of(earlier) and earlier["labels_compared"] != now["labels_compared"]:
                    basis += f"; the earlier figures are of {earlier['labels_compared']:,}"
                yield f"Units of {name} against its reference: {', '.join(parts)}, on {basis}."


def measure_labels(labels: Labels, reference: Path | None, previous: Path | None, folder: Path) -> Work[Findings]:
    """Read merged labels once, and keep what was found in ``folder``. ``previous`` is an earlier codebook's file."""

    def measure(_draft: Draft, _executor: Executor) -> FindingsFacts:
        facts = FindingsFacts({stream: findings(path, reference) for stream, path in labels.files.items()}, {})
        for stream, path in labels.files.items() if previous else ():
            with suppress(InputError):  # The reference may have moved on with the corpus.
                earlier = evaluate(Path(previous or "").with_name(path.name), reference=reference, upsample=None)
                # A label set has only a manifest, whose folders need not be the project's speakers.
                facts.previous[stream] = {key: own for key, own in earlier.figures.items() if "speaker" not in key}
        return facts

    file, (files, settings) = LabelFile(labels.path), watched(reference)
    settings |= Settings.of(labels=labels.id, previous=previous and previous.parent.name)
    settings |= Settings.of(subwords=labels.model and labels.model.record.id)
    task = Task(folder, labels.path.stem, FindingsFacts, "figures", settings, files.copy, revision=1)
    return work_of(task, measure, lambda receipt: Findings([receipt], None, file, receipt.facts), on_device=False)


def findings(
    labels: Path, reference: Path | None, k: int | None = None, manifest: Path | None = None, rate: float | None = None
) -> Figures:
    """Evaluate one file, and add its commonest ``units``, their ``counts``, curves of their use, and ``phones``."""
    from kmassets.analysis.report.phones import phone_findings  # Deferred: it loads the templates' library.

    found = evaluate(labels, reference=reference, manifest=manifest, upsample=None, rate=rate, k=k)
    order = np.argsort(-found.unit_counts, kind="stable")
    ranks = np.unique(np.linspace(1, found.figures["units_used"], _MOST_RANKS).astype(np.int64))
    shares = found.unit_counts[order] / found.figures["frames"]
    units = np.sort(order[:_MOST_UNITS])
    return {
        "figures": found.figures,
        "balance": Balance.of("", found.unit_counts.tolist(), len(shares))[1:],
        "usage": list(zip(ranks.tolist(), (len(shares) * shares[ranks - 1]).tolist(), strict=True)),
        "coverage": list(zip(ranks.tolist(), shares.cumsum()[ranks - 1].round(6).tolist(), strict=True)),
        "units": units.tolist(),
        "counts": found.unit_counts[units].tolist(),
        "phones": found.table and phone_findings(found.table, found.phones, units),
    }
