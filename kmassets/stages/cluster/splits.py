"""Stored shards that lie on the nodes' own disks, where the driver cannot see them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from kmassets.backends.ray.cluster import UnreachableError
from kmassets.backends.ray.worker import Worker
from kmassets.core.corpus import shard_name
from kmassets.core.errors import InputError
from kmassets.core.model import FrameKind
from kmassets.stages.cluster.nodes import Nodes
from kmassets.stages.shards.base import Shard
from kmassets.stages.shards.stacked import StackedShard
from kmassets.stages.splits import Source, Split, open_split
from kmassets.store.stamps import look_at


def open_across(source: Source, nodes: Nodes, unnamed_front_end: Callable[[], FrameKind] | None = None) -> Split:
    """``open_split``, with the nodes asked for whatever ranks this machine lacks."""
    here, failure = None, None
    try:
        here = open_split(source, unnamed_front_end)
        here.shards()
    except InputError as error:
        failure = error
    if here and not failure:
        return here
    answers = [answer for answer in nodes.cluster.on_every_node(_stacked_here, source).values() if answer]
    counts = {nshard for nshard, _ in answers} | ({here.nshard} if here else set())
    if not answers:
        raise failure or UnreachableError.of(str(source.path))
    if len(counts) > 1:
        cause = f"the nodes hold sets of {' and of '.join(map(str, sorted(counts)))} shards"
        raise InputError(source.path, cause, "Choose one with --shards")
    nshard = counts.pop()
    elsewhere = {rank: shard for _, shards in answers for rank, shard in shards.items()}

    def open_rank(rank: int) -> Shard:
        found = elsewhere.get(rank)
        if isinstance(found, InputError):
            raise found
        if found:
            return found
        with suppress(InputError):
            if here:
                return here.shards([rank])[0]
        raise UnreachableError.of(str(source.path / f"{shard_name(source.split, rank, nshard)}.npy"))

    return Split(source.split, source.path, nshard, open_rank)


def _stacked_here(_worker: Worker, source: Source) -> tuple[int, dict[int, Shard | InputError]] | None:
    """The shard count, and each rank that this node has, or what is wrong with it."""
    try:
        split = open_split(source)
    except InputError:
        return None
    found: dict[int, Shard | InputError] = {}
    for rank in range(split.nshard):
        if source.path.is_file() or (source.path / f"{shard_name(source.split, rank, split.nshard)}.npy").exists():
            try:
                (shard,) = split.shards([rank])
            except InputError as error:
                found[rank] = error
                continue
            if isinstance(shard, StackedShard):
                # The driver cannot stamp these files, so its receipts learn of a change this way.
                stamps = [look_at(file)[1:3] for file in shard.files]
                found[rank] = replace(shard, origin=[shard.origin, stamps]).travelling()
    return (split.nshard, found) if found else None
