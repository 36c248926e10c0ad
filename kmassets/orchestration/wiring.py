"""What the definitions of one project share, so that several projects can live in one code location."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import dagster as dg

from kmassets.core.errors import InputError
from kmassets.orchestration.resources import project_of_run, reported_failures, runs_at_once
from kmassets.stages.job import Job, Reporter
from kmassets.stages.project.project import Project

JOB = "pipeline"
_BACKFILL = "dagster/backfill"
Context = dg.AssetExecutionContext | dg.AssetCheckExecutionContext


@dataclass(frozen=True)
class Wiring:
    """Names, partitions and policies."""

    project: Project
    """As it was when the definitions loaded. A step opens it anew."""
    prefix: tuple[str, ...]
    run_per_rank: bool
    reporter: Reporter | None = None
    """Where progress goes, if not to the run's log."""

    def name(self, name: str) -> str:
        """Of a job, schedule, group or resource."""
        return "_".join([*self.prefix, name])

    def key(self, name: str) -> dg.AssetKey:
        """Of an asset."""
        return dg.AssetKey([*self.prefix, name])

    @cached_property
    def partitions(self) -> dg.StaticPartitionsDefinition:
        """``{split}_{rank}_{nshard}``."""
        return dg.StaticPartitionsDefinition(list(self.project.partitions))

    @property
    def all_ranks(self) -> dict[str, str]:
        """The tags that make one run cover every partition."""
        first, *_ = *_, last = list(self.project.partitions)
        return {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}

    def asset(
        self, stage: str, *, ins: Sequence[str] = (), deps: Sequence[str] = (), ranks: bool = False, io: str = ""
    ) -> Callable[[Callable[..., object]], dg.AssetsDefinition]:
        """``dg.asset``, wired. One run builds a range only if every asset in it has a single-run policy."""
        per_rank = ranks and self.run_per_rank
        return dg.asset(
            key_prefix=list(self.prefix) or None,
            group_name=self.name("kmassets"),  # The UI would fold up several groups, and so hide the graph.
            tags={"stage": stage},
            ins={name: dg.AssetIn(self.key(name)) for name in ins},
            deps=[self.key(name) for name in deps],
            partitions_def=self.partitions if ranks else None,
            backfill_policy=dg.BackfillPolicy.multi_run(1) if per_rank else dg.BackfillPolicy.single_run(),
            required_resource_keys={self.name("compute")},
            io_manager_key=self.name(io) if io else None,
            output_required=io != "joblib_io",  # Trying a candidate codebook materializes nothing.
        )

    @contextmanager
    def step(self, context: Context, *, ranks: bool = False) -> Iterator[tuple[Project, Job]]:
        """The project and the job of one step."""
        with reported_failures():
            project = project_of_run(str(self.project.file), context.run.run_id)
            if project.partitions != self.project.partitions:
                raise InputError(project.file, "its splits or shards have changed", "Reload the definitions")
            shared = self.run_per_rank and (self.is_job_backfill(context) or (ranks and _BACKFILL in context.run.tags))
            runs = runs_at_once(context.instance, len(project.partitions)) if shared else 1
            compute = getattr(context.resources, self.name("compute")).compute(runs)
            with project.job(self.reporter or Reporter(context.log.info), compute, ranks=ranks) as job:
                yield project, job

    def is_job_backfill(self, context: Context) -> bool:
        """The job's own page makes a run of every asset for each rank, in which no step waits for other ranks."""
        return context.run.job_name == self.name(JOB) and _BACKFILL in context.run.tags

    def ranks(self, context: dg.AssetExecutionContext) -> dict[str, list[int]]:
        """The ranks of each split that a step is asked for, in order."""
        asked, ranks = set(context.partition_keys), dict[str, list[int]]()
        if not asked:
            raise dg.Failure("The partition range is empty. Give the first key before the last.", allow_retries=False)
        for key, (split, rank) in self.project.partitions.items():
            if key in asked:
                ranks.setdefault(split, []).append(rank)
        return ranks
