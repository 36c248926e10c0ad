"""The report of one label file, outside a project."""

from pathlib import Path

from kmassets.analysis.evaluate.comparison import reference_files
from kmassets.analysis.evaluate.inertia import require_codebook_of
from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.analysis.report.findings import findings
from kmassets.analysis.report.page import ShownSplit, write_report
from kmassets.core.errors import InputError
from kmassets.corpus.columns import identity_of
from kmassets.execution.executor import Executor
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.work import Result, Work, plain, work_of
from kmassets.store.receipt import NoFacts
from kmassets.store.settings import Settings
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task


def labels_report(labels: LabelFile, codebooks: Codebooks, output: Path, rate: float | None = None) -> Work[Result]:
    """The page of these labels."""
    if output.suffix.lower() not in {".html", ".htm"}:
        raise InputError(output, "is not the name of a page", "Give one that ends in .html")
    stream = require_codebook_of(labels, codebooks)
    codebook = codebooks.example
    rate = labels.rate(codebook.kind.rate, rate)
    skipped = [problem for rank in labels.ranks for problem in rank.record.skipped]

    def write(draft: Draft, executor: Executor) -> NoFacts:
        found = findings(
            labels.path,
            labels.reference,
            codebooks.streams.get(stream or "", codebooks.k),
            labels.given_manifest,
            rate,
        )
        split = ShownSplit(labels.split, labels, found, skipped)
        write_report(draft.path(output.name), codebook, [split], executor.compute.threads, statistics=codebook.moments)
        return NoFacts()

    files = [str(path) for path in (labels.path, codebooks.path, labels.manifest) if path]
    files += reference_files(labels.reference)
    names = digest_of([labels.split, identity_of(labels.utterances or (), None), skipped])
    settings = Settings.of(rate=rate, utterances=names)
    task = Task(output.parent, output.name, NoFacts, "a report", settings, files.copy, outputs=[output.name])
    return work_of(task, write, plain, on_device=False)
