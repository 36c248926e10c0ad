"""What a run of a project would do and why, and what a finished project holds. Neither does any work."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from kmassets.stages import summary
from kmassets.stages.job import Job, OutOfDateError
from kmassets.stages.project.project import Project
from kmassets.stages.report.project import describe_reference, project_report, reference_figures


class _Plan:
    """Collects reasons. A stage below one that has work to do cannot be judged yet."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def check(self, asset: str, *stages: Callable[[], object], after: tuple[str | None, ...] = ()) -> str | None:
        """The asset's name if it has work to do, or may have."""
        if waiting := [name for name in after if name]:
            self.lines.append(
                f"{asset}: redone as far as {' and '.join(waiting)} turn{'s' * (len(waiting) == 1)} out to change"
            )
            return asset
        reasons: dict[str, dict[str, None]] = {}
        for stage in stages:
            try:
                stage()
            except OutOfDateError as error:
                reasons.setdefault(error.reason, {})[error.name] = None
        self.lines += [f"{asset}: {summary.named(list(names))}, because {why}" for why, names in reasons.items()]
        return asset if reasons else None


def pending_work(project: Project, job: Job) -> list[str]:
    """A line for each thing that a run would do. Empty if the project is up to date."""
    job, plan, splits = job.checking(), _Plan(), list(project.nshards)
    ranks = [(split, [rank]) for split, rank in project.partitions.values()]
    features = plan.check("feature_shards", *(partial(project.features, job, *rank) for rank in ranks))
    after_features = [
        partial(stage, job, s) for stage in (project.finish_features, project.speaker_statistics) for s in splits
    ]
    statistics = plan.check("cmvn_stats", *after_features, after=(features,))
    before_fits = features, statistics if project.settings.cmvn.apply != "none" else None

    codebook = cache(partial(project.label_codebook, job))

    def each_split(stage: Callable[..., object], *, per_speaker: bool = False) -> list[Callable[[], object]]:
        return [partial(lambda split: stage(job, codebook(per_speaker=per_speaker), split), s) for s in splits]

    def publish() -> None:
        own = codebook(per_speaker=False)
        project.publish_labels(job, own, {split: project.merge_split(job, own, split) for split in splits})

    fit = plan.check("global_codebook", partial(project.publish_codebook, job), after=before_fits)
    labels = plan.check("labels", *each_split(project.labels), after=(fit,))
    merged = plan.check("merged_labels", *each_split(project.merge_split), publish, after=(labels,))
    plan.check("report", partial(project_report, project, job), after=(merged, statistics))
    if project.settings.speakers:
        fits = plan.check("speaker_codebooks", partial(project.publish_speaker_codebooks, job), after=before_fits)
        plan.check("speaker_labels", *each_split(project.merge_split, per_speaker=True), after=(fits,))
    return plan.lines


def describe_project(project: Project, job: Job) -> Iterator[str]:
    """The outputs of a project that is up to date."""
    job = job.checking()
    for split in project.nshards:
        ranks = project.features(job, split)
        if project.extracts(split):
            yield from summary.features(ranks)
        yield from summary.skipped(ranks, project.input(split).unlisted)
    yield from summary.statistics(project.statistics(job))
    yield from summary.choice(project.choose_codebook(job).facts)
    codebook = project.label_codebook(job)
    for split in project.nshards:
        yield from summary.labels(project.labels(job, codebook, split))
    if project.settings.speakers:
        yield from summary.speaker_codebooks(project.speaker_codebooks(job))
        by_speaker = project.label_codebook(job, per_speaker=True)
        for split in project.nshards:
            yield from summary.left_out(project.labels(job, by_speaker, split))
    label_set = project.publish_labels(job, codebook, project.merge(job, codebook))
    yield from describe_reference(reference_figures(project, job))
    yield f"Outputs are in {summary.shown(project.out)}. Open report.html there to see and hear the units."
    yield f"Train on this copy of the labels, which will never change: {summary.shown(label_set.folder)}"
