"""The report of one label file, outside a project."""

from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.stages.evaluate.comparison import reference_files
from kmassets.stages.evaluate.inertia import load_codebook_of
from kmassets.stages.evaluate.label_file import LabelFile
from kmassets.stages.job import Job
from kmassets.stages.report.findings import findings
from kmassets.stages.report.page import ShownSplit, write_report
from kmassets.store.receipt import Facts, Receipt
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task


def labels_report(labels: LabelFile, model_path: Path, output: Path, job: Job, rate: float | None = None) -> Receipt:
    """Write the page, unless ``output`` already is that page."""
    if output.suffix.lower() not in {".html", ".htm"}:
        raise InputError(output, "is not the name of a page", "Give one that ends in .html")
    model = load_codebook_of(labels, model_path).example
    rate = rate or labels.rate or model.kind.rate
    skipped = [problem for rank in labels.ranks for problem in rank.facts["skipped"]]

    def write(draft: Draft) -> Facts:
        found = findings(labels.path, labels.reference, len(model.centroids), labels.given_manifest, rate)
        split = ShownSplit(labels.split, labels, found, skipped)
        write_report(draft.path(output.name), model, [split], job.compute.threads, statistics=model.moments)
        return {"figures": found["figures"]}

    files = [str(path.absolute()) for path in (labels.path, model_path, labels.manifest) if path]
    settings = {"rate": rate, "utterances": digest_of([labels.split, labels.utterances, skipped])}
    return job.ensure(Task(output.parent, output.name, settings, files + reference_files(labels.reference)), write)
