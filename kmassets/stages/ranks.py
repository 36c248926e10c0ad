"""How a stage does several ranks: check all inputs first, then each rank whatever happens to the others."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from kmassets.core.errors import KmassetsError, SeveralErrors
from kmassets.stages.job import Advance, Job
from kmassets.stages.parallel import in_order
from kmassets.stages.reuse import Earlier, Series, keep
from kmassets.stages.shards.base import Shard
from kmassets.stages.shards.survey import survey
from kmassets.stages.splits import Split
from kmassets.store.receipt import Facts, Receipt
from kmassets.store.task import Draft, Task


class RankWork(NamedTuple):
    """What a stage needs to make one rank."""

    shard: Shard
    draft: Draft
    earlier: Earlier
    advance: Advance
    """To be told of frames as they are done."""


def do_ranks(
    split: Split,
    tasks: Mapping[int, Task],
    job: Job,
    work: str,
    make: Callable[[RankWork], Facts],
    check: Callable[[list[Shard]], None] = lambda _shards: None,
) -> list[Receipt]:
    """Ensure each rank's task. ``check`` may refuse the surveyed shards that need work, before any is done."""
    if not tasks:
        return []
    stale = [rank for rank, task in tasks.items() if job.stale(task)]
    earlier = Earlier(Series.of(next(iter(tasks.values()))))
    shards = dict(zip(stale, split.surveyed(job, stale), strict=True))
    check(list(shards.values()))
    with job.reporter.progress(work, sum(shard.shape[0] for shard in shards.values()), "frames") as advance:

        def ensure(rank: int) -> Receipt | KmassetsError:
            def make_rank(draft: Draft) -> Facts:
                shard = shards.get(rank) or survey(split.shards([rank]), job)[0]  # It may have gone stale since.
                facts = make(RankWork(shard, draft, earlier, advance))
                earlier.close_files()
                keep(tasks[rank].last)
                return facts

            try:
                return job.ensure(tasks[rank], make_rank)
            except KmassetsError as error:
                return error

        outcomes = list(in_order(ensure, tasks, job.width if len(stale) > 1 else 1))
    SeveralErrors.raise_any([outcome for outcome in outcomes if isinstance(outcome, KmassetsError)])
    return [outcome for outcome in outcomes if isinstance(outcome, Receipt)]
