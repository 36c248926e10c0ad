"""A project's ``report.html``, and the figures of its splits against their references."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.stages import summary
from kmassets.stages.cmvn import moments_of
from kmassets.stages.evaluate.comparison import reference_files
from kmassets.stages.evaluate.label_file import LabelFile
from kmassets.stages.job import Job, problem_facts
from kmassets.stages.project.label_sets import label_sets
from kmassets.stages.project.project import Project
from kmassets.stages.report.findings import findings
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import Facts, Receipt
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task

_NAMES = {"pnmi": "PNMI", "phone_purity": "phone purity", "cluster_purity": "cluster purity"}


def reference_figures(project: Project, job: Job) -> dict[str, dict[str, float]]:
    """``pnmi`` and the purities of each split that has a reference, and ``previous_pnmi`` etc. after a replacement."""
    splits = [name for name in project.nshards if project.settings.splits[name].reference]
    if not splits:
        return {}
    labelled, figures = _Labelled(project, job), {}
    for split in splits:
        found = {"": labelled.findings(split).facts["figures"], "previous_": labelled.previous(split) or {}}
        figures[split] = {when + key: own[key] for when, own in found.items() for key in _NAMES if key in own}
    return figures


def describe_reference(figures: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    """A line for each split of ``reference_figures``."""
    for split, own in figures.items():
        before = {key: f" (was {own[f'previous_{key}']:.4f})" for key in _NAMES if f"previous_{key}" in own}
        parts = [f"{name} {own[key]:.4f}{before.get(key, '')}" for key, name in _NAMES.items() if key in own]
        yield f"Units of {split} against its reference: {', '.join(parts)}."


def project_report(project: Project, job: Job) -> Receipt:
    """Write ``out/report.html``. Raises ``OutOfDateError`` unless the labels of all splits are merged."""
    labelled, checking = _Labelled(project, job), job.checking()
    found = {split: labelled.findings(split) for split in project.nshards}
    previous = {split: labelled.previous(split) for split in found}
    skipped = {split: _skipped(project, checking, split, labelled.file(split)) for split in found}
    statistics, history = project.statistics(checking), list(summary.choice(labelled.choice))

    def write(draft: Draft) -> Facts:
        from kmassets.stages.report.page import ShownSplit, write_report

        splits = [
            ShownSplit(name, labelled.file(name), found[name].facts, skipped[name], previous[name]) for name in found
        ]
        model, threads = labelled.codebook.example, job.compute.threads
        write_report(draft.path(task.name), model, splits, threads, statistics=moments_of(statistics), history=history)
        return {}

    settings = {
        "codebook": labelled.codebook.id,
        "labels": digest_of([(receipt.settings, receipt.inputs_digest) for receipt in found.values()]),
        "statistics": digest_of([statistics.facts[key] for key in ("frames", "mean", "variance")]),
        "history": digest_of([history, previous]),
        "skipped": digest_of(skipped),
    }
    task = Task(project.out, "report.html", settings)
    return job.ensure(task, write)


class _Labelled:
    """A project's merged labels. Each file is measured once, and a receipt keeps what was found."""

    def __init__(self, project: Project, job: Job) -> None:
        self._project, self._job, checking = project, job, job.checking()
        self.codebook = project.label_codebook(checking)
        self.choice = project.choose_codebook(checking).facts
        self._merged = project.merge(checking, self.codebook)
        self._files = {split: LabelFile(receipt.paths[0]) for split, receipt in self._merged.items()}

    def file(self, split: str) -> LabelFile:
        return self._files[split]

    def findings(self, split: str) -> Receipt:
        task = self._task(split, split, self.file(split).path, self._merged[split].settings["ranks"])
        return self._job.ensure(task, lambda _draft: self._find(split, self.file(split).path))

    def previous(self, split: str) -> Facts | None:
        """The figures of the last labels of the codebook that this one replaced, if they are kept."""
        previous = self.choice.get("previous")
        if previous in {None, self.codebook.id} or not self._project.settings.splits[split].reference:
            return None
        sets = [path for path in label_sets(self._project.out / "label_sets") if path.name.startswith(f"{previous}-")]
        if not sets or not (labels := sets[-1] / f"{split}.km").is_file():
            return None

        def measure(_draft: Draft) -> Facts:
            with suppress(InputError):  # The reference may have moved on with the corpus.
                return {"figures": self._find(split, labels)["figures"]}
            return {}

        return self._job.ensure(self._task(f"{split}+previous", split, labels, sets[-1].name), measure).facts.get(
            "figures"
        )

    def _task(self, name: str, split: str, labels: Path, origin: str) -> Task:
        reference = self._project.settings.splits[split].reference
        settings = {"split": split, "labels": origin, "reference": reference is not None}
        return Task(
            self._project.out / PRIVATE / "figures", name, settings, [str(labels), *reference_files(reference)]
        )

    def _find(self, split: str, labels: Path) -> Facts:
        return findings(labels, self._project.settings.splits[split].reference)


def _skipped(project: Project, job: Job, split: str, labels: LabelFile) -> list[tuple[str, str, str]]:
    """Extraction and labelling may both have met the same file."""
    noted = [
        tuple(row) for receipt in (*project.features(job, split), *labels.ranks) for row in receipt.facts["skipped"]
    ]
    return list(dict.fromkeys([*problem_facts(project.input(split).unlisted), *noted]))
