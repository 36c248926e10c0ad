"""A task that reads a corpus: what its receipt must say of the frames, and when they count as changed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Utterance
from kmassets.core.errors import Problem
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.first_release import taken_over
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.listed import ListedShard
from kmassets.frontends.kinds import default_options, same_front_end
from kmassets.frontends.revisions import REVISION
from kmassets.store.receipt import Receipt, stamp_table
from kmassets.store.settings import Settings, Values
from kmassets.store.stamps import InputFiles, digest_of
from kmassets.store.task import Task

F = TypeVar("F")


def frame_settings(kind: FrameKind) -> Settings:
    """The settings that record a front end in a receipt. Changing it or an option makes another kind of result."""
    options, defaults = ({f"option {k}": v for k, v in each.items()} for each in (kind.options, default_options(kind)))
    own = Settings.of_kind(front_end=kind.portable_name, **options) | Settings.of(rate=kind.rate)
    if not kind.layers:
        return own | Settings(defaults=defaults)
    own |= Settings.of_kind(layer=kind.layer or kind.layers)
    if kind.options.get("weights"):  # Its place and its files are then noted, but are no part of any id.
        defaults |= {name: own.values[name] for name in ("front_end", "option revision") if name in own.values}
    return own | Settings(defaults=defaults, readers=(partial(_if_same_encoder, kind, own.values),))


def _if_same_encoder(kind: FrameKind, own: Values, recorded: Values) -> Values:
    """Today's settings for an encoder that a receipt records under another name or path, if it is the same."""
    options = {key: recorded.get(f"option {key}") for key in ("weights", "revision", "final_proj")}
    if not same_front_end(FrameKind(str(recorded.get("front_end")), options), kind):
        return {}
    return {name: own[name] for name in ("front_end", "layer", "option revision", "option weights") if name in own}


def same_frames(one: FrameKind, other: FrameKind) -> bool:
    """Whether two front ends, with their options, make the same frames."""
    if one == other:
        return True
    ours, theirs = frame_settings(one), frame_settings(other)
    return not ours.change_since(theirs.values) and not theirs.change_since(ours.values)


def reading(
    task: Task[F], corpus: Corpus, rank: int | None = None, *, also: Corpus | None = None, lasting: bool = False
) -> Task[F]:
    """The task, made to depend on one rank of a corpus or on all, and on ``also``, besides its own inputs.

    :param lasting: for a codebook, whose units a second fit would renumber. It outlasts an upgrade's corrected frames.
    """
    by_id, only = corpus.id is not None and rank is None, None if rank is None else [rank]

    def shards() -> list[Shard]:
        return [*corpus.shards(only), *(also.shards() if also else ())]

    def files() -> list[str]:
        return [*(file for shard in shards() for file in shard.files), *task.inputs()]

    def take_over(receipt: Receipt[F]) -> Receipt[F] | str:
        inputs = InputFiles(files(), {path: stamp for shard in shards() for path, stamp in shard.known.items()})
        other_kind = own.change_since(receipt.record.settings, own.kind)
        taken = other_kind or taken_over(
            receipt, corpus.shards(only), inputs, also.shards() if also else (), lasting=lasting
        )
        if isinstance(taken, str):
            return taken
        now = InputFiles(task.inputs()) if by_id else inputs
        settings = receipt.record.settings | {"utterances": identity, "valid": valid, "revision": frames_revision}
        record = replace(taken.record, settings=settings, inputs=stamp_table(list(now.stamps.values())))
        return replace(receipt, record=record)

    identity = corpus.id if by_id else digest_of([shard.identity for shard in corpus.shards(only)])
    valid = also and digest_of([shard.identity for shard in also.shards()])
    own = frame_settings(corpus.kind if rank is None else corpus.shard(rank).kind)
    frames_revision = REVISION * corpus.is_audio
    tied = replace(
        task,
        settings=task.settings | own | Settings.of(utterances=identity, valid=valid),
        revision=task.revision + frames_revision,
        recheck=lambda receipt: task.recheck(receipt) or now_readable(receipt.record.skipped, shards),
        relocate=lambda skipped: _relocated(skipped, shards),
        take_over=take_over,
    )
    if by_id:
        return replace(tied, is_settled=lambda: all(shard.is_untouched() for shard in shards()))
    known = {path: stamp for shard in shards() for path, stamp in shard.known.items()}
    return replace(tied, inputs=files, known=known, members=lambda: corpus.members(only), one_of_ranks=bool(only))


def _relocated(skipped: list[Problem], shards: Callable[[], Iterable[Shard]]) -> list[Problem]:
    paths = {utterance.id: utterance.path for _, utterance in _utterances_of(skipped, shards)}
    return [own._replace(place=paths[own.utterance]) if _has_moved(own, paths) else own for own in skipped]


def _has_moved(problem: Problem, paths: Mapping[str, str]) -> bool:
    return problem.utterance in paths and Path(paths[problem.utterance]).name == Path(problem.place).name


def now_readable(skipped: Sequence[Problem], shards: Callable[[], Iterable[Shard]]) -> str | None:
    """Try the skipped utterances again, and name one that can now be read. The fault may not have been the file's."""
    readable = (utterance for shard, utterance in _utterances_of(skipped, shards) if shard.can_read(utterance))
    return next((f"{utterance.path} can now be read" for utterance in readable), None)


def _utterances_of(
    skipped: Sequence[Problem], shards: Callable[[], Iterable[Shard]]
) -> Iterator[tuple[ListedShard, Utterance]]:
    ids = {problem.utterance for problem in skipped} - {""}
    for shard in shards() if ids else ():
        if isinstance(shard, ListedShard):
            yield from ((shard, utterance) for utterance in shard.utterances if utterance.id in ids)
