"""Trying other settings for the codebook from the launchpad."""

import dagster as dg
from pydantic import Field

from kmassets.core.errors import InputError
from kmassets.execution.executor import Executor
from kmassets.frontends.kinds import difference
from kmassets.orchestration.metadata import Metadata, rounded
from kmassets.project import graph
from kmassets.project.comparison import compare, judging_split
from kmassets.project.run import Run
from kmassets.stages.codebooks import Codebooks


class CodebookConfig(dg.Config):
    """Setting k, effort or seed writes a candidate beside the project's codebook, and replaces nothing."""

    k: int | None = Field(None, description="The candidate's number of clusters.")
    effort: str | None = Field(None, description="The candidate's effort: quick, standard or thorough.")
    seed: int | None = Field(None, description="The candidate's seed.")
    fresh: bool = Field(default=False, description="Replace the project's codebook by a fit from scratch.")

    def changes(self) -> dict[str, object]:
        """The candidate's own settings. Empty if none is asked for."""
        return self.model_dump(exclude={"fresh"}, exclude_none=True)


def try_candidate(run: Run, executor: Executor, config: CodebookConfig) -> Metadata:
    """Fit a candidate codebook, and give its figures beside those of the one in ``out/models``."""
    project, split = run.project, judging_split(run.project)
    if config.fresh:
        raise InputError("fresh", "it replaces the codebook, and a candidate does not", "Ask for one of them")
    request = project.request(**config.changes())
    run.make([graph.CORPUS, graph.FEATURES], executor, {own: range(project.nshards[own]) for own in ("train", split)})
    candidate = run.reclustering().candidate(request).run(executor)
    executor.reporter.note(" ".join(candidate.describe()))
    paths = {"current": project.history.published, "candidate": candidate.paths[0]}
    codebooks = {name: Codebooks.load(path) for name, path in paths.items() if path.exists()}
    if "current" in codebooks and difference(*(own.example.kind for own in codebooks.values())):
        del codebooks["current"]  # It is of an earlier front end.
    figures = dict(zip(codebooks, compare(run, executor, [*codebooks.values()]), strict=True))
    rows = [dg.TableRecord({"which": name} | rounded(own._asdict())) for name, own in figures.items()]
    return {
        "comparison": dg.MetadataValue.table(rows),
        "judged_on": "train, which both have seen: there is no other split"
        if split == "train"
        else f"{split}, held out",
        "candidate/path": dg.MetadataValue.path(paths["candidate"]),
        "candidate/k": figures["candidate"].k,
    }
