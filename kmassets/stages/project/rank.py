"""One rank of a project, as one task of a job array does it: with no server, only a shared folder."""

from collections.abc import Iterator

from kmassets.core.errors import InputError
from kmassets.stages import summary
from kmassets.stages.job import Job, OutOfDateError
from kmassets.stages.project.project import Project


def run_rank(project: Project, rank: int, job: Job) -> Iterator[str]:
    """Do the rank's features in every split, and its labels if the codebooks are current. Yield what was done."""
    splits = [split for split, nshard in project.nshards.items() if rank < nshard]
    if not splits:
        raise InputError(project.file, f"no split has a rank {rank}", "Ranks start at 0; shards sets their number")
    project.require_writable()
    for split in splits:
        receipts = project.features(job, split, [rank])
        yield from (*summary.skipped(receipts), *summary.files(receipts))
    try:
        codebooks = [project.label_codebook(job)]
        codebooks += [project.label_codebook(job, per_speaker=True)] if project.settings.speakers else []
    except OutOfDateError:
        yield "No labels yet. When every rank has its features, `kmassets run --fit-only` makes the codebooks."
        return
    for codebook in codebooks:
        for split in splits:
            yield from summary.files(project.labels(job, codebook, split, [rank]))
    yield "When every rank is done, `kmassets run` merges them."
