"""What the definitions of one project share, so that several projects can live in one code location."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import dagster as dg

from kmassets.core.errors import InputError
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Reporter
from kmassets.orchestration.resources import runs_at_once
from kmassets.orchestration.visit import Visit, visit_of
from kmassets.project import graph
from kmassets.project.project import Project
from kmassets.project.run import Ranks, Run

JOB = "pipeline"
BACKFILL = "dagster/backfill"
Context = dg.AssetExecutionContext | dg.AssetCheckExecutionContext


@dataclass(frozen=True)
class Wiring:
    """The names, partitions and policies of one project's definitions."""

    project: Project
    """As it was when the definitions loaded. A step opens it anew."""
    prefix: tuple[str, ...]
    run_per_rank: bool
    reporter: Reporter | None = None
    """Where progress goes, if not to the run's log."""
    replace: bool = False
    group: str = "kmassets"
    """There is one, since the UI would fold up several and so hide the graph."""

    def name(self, name: str) -> str:
        """Prefix the name of a job, schedule, group or resource."""
        return "_".join([*self.prefix, name])

    def key(self, name: str) -> dg.AssetKey:
        """Give the prefixed key of an asset."""
        return dg.AssetKey([*self.prefix, name])

    def source(self, split: str) -> dg.AssetKey:
        """The key of a split's input, which is observed."""
        return self.key(re.sub(r"[^A-Za-z0-9_]", lambda found: f"_{ord(found[0]):x}_", split) + "_corpus")

    def parents(self, asset: str) -> list[str]:
        """The assets whose results its steps are given.

        One without ranks may make the ranks that it gathers, so it also waits for what those need besides the corpus.
        """
        project, steps = self.project, graph.assets_of(self.project)[asset]
        needs = [need for step in steps for need in graph.needs_of(step, project)]
        gathered = [need for need in needs if need.scope == "rank" != steps[0].scope]
        further = [own for need in gathered for own in graph.needs_of(need, project) if own.scope != "rank"]
        return sorted({need.asset for need in [*needs, *set(further) - {graph.CORPUS}]} - {asset})

    def sources(self, asset: str) -> list[str]:
        """List the splits that an asset without ranks follows from. They are its parents, so that they mark it."""
        has_ranks = graph.assets_of(self.project)[asset][0].scope == "rank"
        return [] if has_ranks else graph.splits_behind(asset, self.project)[graph.CORPUS]

    def ranks_behind(self, asset: str, parent: str) -> list[str]:
        """The partitions of a parent that an asset without ranks follows from."""
        splits = graph.splits_behind(asset, self.project)[graph.assets_of(self.project)[parent][0]]
        return [key for key, (split, _) in self.project.partitions.items() if split in splits]

    def visit(self, context: Context) -> Visit:
        """What the steps of the context's run share."""
        return visit_of(str(self.project.file), context.run.run_id)

    @cached_property
    def partitions(self) -> dg.StaticPartitionsDefinition:
        """A partition for each rank of each split, named ``{split}_{rank}_{nshard}``."""
        return dg.StaticPartitionsDefinition(list(self.project.partitions))

    @property
    def all_ranks(self) -> dict[str, str]:
        """The tags that make one run cover every partition."""
        first, *_ = *_, last = list(self.project.partitions)
        return {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}

    @contextmanager
    def step(
        self, context: Context, ranks: Ranks | None = None, *, one_device: bool
    ) -> Iterator[tuple[Run, Executor]]:
        """The run and the executor of one Dagster step, which may be asked for some ``ranks``."""
        run = self.visit(context).run(alone=is_part(self.project, ranks))
        if run.project.partitions != self.project.partitions:
            raise InputError(run.project.file, "its splits or shards have changed", "Reload the definitions")
        is_shared = self.run_per_rank and (
            self.is_job_backfill(context) or (one_device and BACKFILL in context.run.tags)
        )
        runs = runs_at_once(context.instance, len(run.project.partitions)) if is_shared else 1
        compute = getattr(context.resources, self.name("compute")).compute(runs)
        reporter = self.reporter or Reporter(context.log.info)
        with run.project.executor(reporter, compute, ranks=one_device, replace=self.replace) as executor:
            yield run, executor

    def is_job_backfill(self, context: Context) -> bool:
        """Tell whether the run is part of a backfill of the job, which runs every asset for each rank."""
        return context.run.job_name == self.name(JOB) and BACKFILL in context.run.tags


def ranks_of(project: Project, keys: Sequence[str]) -> Ranks:
    """The ranks of each split that some partition keys stand for, in order."""
    asked, ranks = set(keys), dict[str, list[int]]()
    if not asked:
        raise dg.Failure("The partition range is empty. Give the first key before the last.", allow_retries=False)
    for key, (split, rank) in project.partitions.items():
        if key in asked:
            ranks.setdefault(split, []).append(rank)
    return ranks


def is_part(project: Project, ranks: Ranks | None) -> bool:
    """Whether these are only some of its ranks, which are then done without a look at the whole corpus."""
    return ranks is not None and sum(map(len, ranks.values())) < len(project.partitions)
