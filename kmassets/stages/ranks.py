"""How a stage does several ranks: check all inputs first, then each rank whatever happens to the others."""

import os
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple, TypeVar

from kmassets.core.errors import KmassetsError, SeveralErrors
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.shards.base import Shard, frames_in
from kmassets.corpus.survey import surveyed
from kmassets.corpus.tasks import frame_settings
from kmassets.execution.executor import Executor
from kmassets.execution.parallel import in_order
from kmassets.execution.progress import Advance
from kmassets.stages.carry_over import CarryOver, keep
from kmassets.stages.rank_files import RankFiles
from kmassets.store.ownership import Claim, Members, is_unreadable, require_replaceable
from kmassets.store.receipt import Member
from kmassets.store.task import Draft, Task

F = TypeVar("F")


class Rank(NamedTuple):
    """What a stage needs to make one rank."""

    number: int
    shard: Shard
    draft: Draft
    carry_over: CarryOver
    advance: Advance
    """To be told of frames as they are done."""


def do_ranks(
    corpus: Corpus,
    files: RankFiles,
    tasks: Mapping[int, Task[F]],
    executor: Executor,
    title: str,
    make: Callable[[Rank], F],
    *,
    on_device: bool,
    before: Callable[[list[Shard]], None] = lambda _shards: None,
) -> None:
    """Do the tasks that are out of date. ``before`` is given their surveyed shards first, and may refuse them."""
    stale = {rank: task for rank, task in tasks.items() if task.why_stale()}
    if not stale:
        return
    executor.prepare(on_device=on_device)
    shards = dict(zip(stale, surveyed(corpus, executor, list(stale)), strict=True))
    _require_replaceable(corpus, files, stale, shards, executor)
    before(list(shards.values()))
    carry_over = CarryOver(files, list(stale), frame_settings(corpus.kind))
    with executor.reporter.progress(title, frames_in(list(shards.values())), "frames") as advance:

        def ensure(rank: int) -> KmassetsError | None:
            def make_rank(draft: Draft) -> F:
                facts = make(Rank(rank, shards[rank], draft, carry_over, advance))
                keep(stale[rank].last, files)
                return facts

            try:
                executor.ensure(stale[rank], make_rank, on_device=on_device)
            except KmassetsError as error:
                return error
            return None

        SeveralErrors.raise_any(list(filter(None, in_order(ensure, stale, executor.width))))


def _require_replaceable(
    corpus: Corpus, files: RankFiles, stale: Mapping[int, Task[F]], shards: Mapping[int, Shard], executor: Executor
) -> None:
    """Apply the rule on overwriting to the split as a whole, before any rank is touched."""
    first, others = next(iter(stale.values())), [rank for rank in corpus.ranks() if rank not in stale]

    def near() -> Iterator[Member]:
        return chain.from_iterable(shard.members() for shard in shards.values())

    claim = Claim(first.folder, first.stage, first.settings, Members(near, lambda: corpus.members(others)))
    names = [name for task in stale.values() if not is_unreadable(task.folder, task.name) for name in task.outputs]
    # Files before receipts, which are written first: another run may be finishing these ranks.
    names = [name for name in names if os.path.lexists(first.folder / name)]
    earlier = list(files.receipts([*map(files.name, stale), *files.other_counts()]))
    staying = lambda: files.receipts(map(files.name, others))  # noqa: E731
    require_replaceable(claim, executor.overwrite, earlier, dict.fromkeys(names), staying)
