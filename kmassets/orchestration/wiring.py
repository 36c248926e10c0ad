"""What the definitions of one project share, so that several projects can live in one code location."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import dagster as dg

from kmassets.core.errors import InputError
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Reporter
from kmassets.orchestration.resources import reported_failures, run_of, runs_at_once
from kmassets.project.project import Project
from kmassets.project.run import Ranks, Run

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
    replace: bool = False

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

    @contextmanager
    def step(
        self, context: Context, ranks: Ranks | None = None, *, one_device: bool
    ) -> Iterator[tuple[Run, Executor]]:
        """The run and the executor of one Dagster step, which may be asked for some ``ranks``."""
        with reported_failures():
            alone = ranks is not None and sum(map(len, ranks.values())) < len(self.project.partitions)
            run = run_of(str(self.project.file), context.run.run_id, alone=alone and not self.is_job_backfill(context))
            if run.project.partitions != self.project.partitions:
                raise InputError(run.project.file, "its splits or shards have changed", "Reload the definitions")
            is_backfill = self.is_job_backfill(context) or (one_device and _BACKFILL in context.run.tags)
            runs = (
                runs_at_once(context.instance, len(run.project.partitions)) if self.run_per_rank and is_backfill else 1
            )
            compute = getattr(context.resources, self.name("compute")).compute(runs)
            reporter = self.reporter or Reporter(context.log.info)
            with run.project.executor(reporter, compute, ranks=one_device, replace=self.replace) as executor:
                yield run, executor

    def is_job_backfill(self, context: Context) -> bool:
        """The job's own page makes a run of every asset for each rank, in which no step waits for other ranks."""
        return context.run.job_name == self.name(JOB) and _BACKFILL in context.run.tags


def ranks_of(project: Project, keys: Sequence[str]) -> Ranks:
    """The ranks of each split that some partition keys stand for, in order."""
    asked, ranks = set(keys), dict[str, list[int]]()
    if not asked:
        raise dg.Failure("The partition range is empty. Give the first key before the last.", allow_retries=False)
    for key, (split, rank) in project.partitions.items():
        if key in asked:
            ranks.setdefault(split, []).append(rank)
    return ranks
