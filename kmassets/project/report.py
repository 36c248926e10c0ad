"""A project's ``report.html``."""

from collections.abc import Mapping
from dataclasses import replace

from kmassets.analysis.report.findings import Findings
from kmassets.analysis.report.result import REVISION, Report, ReportFacts
from kmassets.execution.executor import Executor
from kmassets.project.choice import Choice
from kmassets.project.steps import At
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.features import Features
from kmassets.stages.label.result import Labels
from kmassets.stages.statistics import Statistics
from kmassets.stages.work import Work
from kmassets.store.receipt import Receipt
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
) -> Work[Report]:
    """Plan the page of all splits. It opens with the verdicts in ``at.checked``."""
    # Extraction and labelling may both have met the same file.
    skipped = {split: list(dict.fromkeys([*features[split].skipped, *labels[split].skipped])) for split in found}
    history = list(choice.describe())

    def write(draft: Draft, executor: Executor) -> ReportFacts:
        from kmassets.analysis.report.page import ShownSplit, write_report

        splits = [
            ShownSplit(name, own.file, own.facts.streams, skipped[name], own.facts.previous)
            for name, own in found.items()
        ]
        path, threads, moments = draft.path(task.name), executor.compute.threads, statistics.moments
        return write_report(path, codebooks.example, splits, at.checked, threads, statistics=moments, history=history)

    def recheck(receipt: Receipt[ReportFacts]) -> str | None:
        if at.checked and list(at.checked) != receipt.facts.checked:
            return "the verdict of a check changed"
        return receipt.facts.now_audible(found["train"].file)

    settings = Settings.of(
        codebook=codebooks.id,
        labels=digest_of([own.id for own in found.values()]),
        statistics=statistics.id,
        history=digest_of(history),
        skipped=digest_of(skipped),
        **{"what fairseq needs": [need for own in labels.values() for need in own.obstacles()]},
    )
    task = Task(at.project.out, "report.html", ReportFacts, "a report", settings, revision=REVISION, recheck=recheck)

    def do(executor: Executor) -> None:
        nonlocal task
        if not task.why_stale() and at.checked and list(at.checked) != task.receipt.facts.checked:
            task = replace(task)  # It was found up to date before the verdicts were in, and looks only once.
        executor.ensure(task, lambda draft: write(draft, executor), on_device=False)

    return Work([task], do, lambda: Report.of(task.receipt))
