"""A project's ``report.html``."""

from collections.abc import Mapping

from kmassets.analysis.report.findings import Findings
from kmassets.execution.executor import Executor
from kmassets.project.choice import Choice
from kmassets.project.steps import At
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.features import Features
from kmassets.stages.label.result import Labels
from kmassets.stages.statistics import Statistics
from kmassets.stages.work import Result, Work, plain, work_of
from kmassets.store.receipt import NoFacts
from kmassets.store.settings import Settings
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task


def report(
    at: At,
    found: Mapping[str, Findings],
    labels: Mapping[str, Labels],
    features: Mapping[str, Features],
    statistics: Statistics,
    choice: Choice,
    codebooks: Codebooks,
) -> Work[Result]:
    """One page of all splits."""
    # Extraction and labelling may both have met the same file.
    skipped = {split: list(dict.fromkeys([*features[split].skipped, *labels[split].skipped])) for split in found}
    history = list(choice.describe())

    def write(draft: Draft, executor: Executor) -> NoFacts:
        from kmassets.analysis.report.page import ShownSplit, write_report

        splits = [
            ShownSplit(name, own.file, own.facts.found, skipped[name], own.facts.previous, own.facts.others)
            for name, own in found.items()
        ]
        path, threads = draft.path(task.name), executor.compute.threads
        write_report(path, codebooks.example, splits, threads, statistics=statistics.moments, history=history)
        return NoFacts()

    settings = Settings.of(
        codebook=codebooks.id,
        labels=digest_of([own.id for own in found.values()]),
        statistics=statistics.id,
        history=digest_of(history),
        skipped=digest_of(skipped),
    )
    return work_of(
        task := Task(at.project.out, "report.html", NoFacts, "a report", settings), write, plain, on_device=False
    )
