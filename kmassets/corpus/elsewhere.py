"""Stored shards that lie on the disks of an executor's other machines, where this one cannot see them."""

from dataclasses import replace
from functools import cache, partial

from kmassets.core.corpus import shard_name
from kmassets.core.errors import InputError
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.input import FrontEndChoice, Input, open_corpus
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.execution.executor import Executor
from kmassets.store.stamps import digest_of, look_at

_Ranks = dict[int, Shard | InputError]


def open_anywhere(given: Input, front_end: FrontEndChoice, executor: Executor) -> Corpus:
    """``open_corpus``, with the other machines asked for whatever ranks this one lacks."""
    answers = cache(lambda: list(filter(None, executor.elsewhere(partial(_stacked_here, given)))))
    try:
        here = open_corpus(given, front_end)
    except InputError:
        if not answers():
            raise
        nshard = answers()[0][0]
        return Corpus(given.split, given.path, nshard, partial(_from_others, given, answers(), nshard))

    def open_rank(rank: int) -> Shard:
        try:
            return here.shard(rank)
        except InputError:
            if not answers():
                raise
            return _from_others(given, answers(), here.nshard, rank)

    return replace(here, open=open_rank)


def _from_others(given: Input, answers: list[tuple[int, _Ranks]], nshard: int, rank: int) -> Shard:
    if len(counts := {nshard, *(own for own, _ in answers)}) > 1:
        cause = f"the nodes hold sets of {' and of '.join(map(str, sorted(counts)))} shards"
        raise InputError(given.path, cause, "Choose one with --shards")
    found = next((ranks[rank] for _, ranks in answers if rank in ranks), None)
    if found is None:
        file = given.path / f"{shard_name(given.split, rank, nshard)}.npy"
        remedy = "Put it in a shared folder, or start a node where it is; then run again"
        raise InputError(file, "no living node of the cluster can reach it", remedy)
    if isinstance(found, InputError):
        raise found
    return found


def _stacked_here(given: Input) -> tuple[int, _Ranks] | None:
    """The shard count, and each rank that this machine has, or what is wrong with it."""
    try:
        corpus = open_corpus(given)
    except InputError:
        return None
    found: _Ranks = {}
    for rank in range(corpus.nshard):
        if given.path.is_file() or (given.path / f"{shard_name(given.split, rank, corpus.nshard)}.npy").exists():
            try:
                shard = corpus.shard(rank)
            except InputError as error:
                found[rank] = error
                continue
            if isinstance(shard, StackedShard):
                # Whoever asks cannot stamp these files, so its receipts learn of a change this way.
                stamps = [look_at(file)[:2] for file in shard.files]
                released = shard.released and ([shard.released[0], stamps], shard.released[1])
                found[rank] = replace(
                    shard, identity=digest_of([shard.identity, stamps]), released=released
                ).travelling()
    return (corpus.nshard, found) if found else None
