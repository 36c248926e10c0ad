"""The early look at every input, which gives one report of all that is wrong."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kmassets.core.addresses import address_of
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError, Problem
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard, skipped_in
from kmassets.corpus.shards.listed import Findings, ListedShard, Measure
from kmassets.corpus.tasks import same_frames
from kmassets.execution.executor import Executor
from kmassets.execution.parallel import in_order
from kmassets.execution.progress import Advance

_AT_ONCE = 32
_REQUESTS_AT_ONCE = 16  # A store takes far longer to answer than a file takes to check.


def surveyed(corpus: Corpus, executor: Executor, ranks: Sequence[int] | None = None) -> list[Shard]:
    """The shards of some ranks, or of all, with their inputs checked."""
    return survey(corpus.shards(ranks), executor, corpus.unlisted)


def survey(shards: Sequence[Shard], executor: Executor, unlisted: Sequence[Problem] = ()) -> list[Shard]:
    """The shards with their shapes known, less any bad inputs that may be skipped.

    :param unlisted: bad inputs that the shards already leave out, for the same report.
    """
    unseen = [shard for shard in shards if isinstance(shard, ListedShard) and shard.measures is None]
    with executor.reporter.progress("Checking inputs", sum(shard.size for shard in unseen), "utterances") as advance:

        def look(shard: ListedShard) -> Findings:
            return shard.findings() if shard.findings else executor.call(_measure, [shard], Path(), advance)

        findings = dict(zip(map(id, unseen), in_order(look, unseen, executor.width if unseen else 1), strict=True))
    widths = Counter(shard.shape[1] for shard in shards if shard.shape[0])
    for measures, _ in findings.values():
        widths.update(measures[measures[:, 0] > 0, 1].tolist())
    dim = max(widths, key=widths.__getitem__, default=0)
    usable: list[Shard] = []
    for shard in shards:
        if isinstance(shard, ListedShard) and id(shard) in findings:
            usable.append(_without_bad(shard, findings[id(shard)], dim))
        elif not same_frames(shard.kind, shards[0].kind):
            cause = f"was made by another front end, or with other options, than {shards[0].name}"
            raise InputError(shard.files[0], cause, "Extract all ranks again with one front end")
        elif shard.shape[0] and shard.shape[1] != dim:
            raise _other_width(shard.files[0], "its", shard.shape, dim)
        else:
            usable.append(shard)
    executor.tolerate([*unlisted, *skipped_in(usable)])
    return usable


def _measure(shards: list[ListedShard], executor: Executor, _scratch: Path, advance: Advance) -> Findings:
    (shard,) = shards

    def measure(utterance: Utterance) -> Measure | Problem:
        try:
            return shard.measure(utterance)
        except InputError as error:
            return Problem.of(error, utterance.id)

    if isinstance(shard, AudioShard):
        shard.require_room_to_check(executor)
    starts = range(0, shard.size, _AT_ONCE)
    # Only audio is checked outside the interpreter, where threads help.
    threads = max(1, min(executor.compute.threads, len(starts))) if isinstance(shard, AudioShard) else 1
    if shard.size and address_of(shard.utterances[0].path):
        threads = max(threads, min(_REQUESTS_AT_ONCE, len(starts)))
    measures, problems = np.empty((shard.size, len(Measure._fields)), np.int32), []
    batches = in_order(lambda start: list(map(measure, shard.utterances[start : start + _AT_ONCE])), starts, threads)
    for start, found in zip(starts, batches, strict=True):
        measures[start : start + _AT_ONCE] = [Measure(-1) if isinstance(own, Problem) else own for own in found]
        problems += [own for own in found if isinstance(own, Problem)]
        advance(len(found))
    return measures, problems


def _without_bad(shard: ListedShard, findings: Findings, dim: int) -> ListedShard:
    measures, problems = findings[0].copy(), [*shard.skipped, *findings[1]]
    for index in np.flatnonzero((measures[:, 0] > 0) & (measures[:, 1] != dim)).tolist():
        utterance, shape = shard.utterances[index], tuple(measures[index, :2].tolist())
        problems.append(Problem.of(_other_width(utterance.path, f"{utterance.id}'s", shape, dim)))
        measures[index, 0] = -1
    measures[:, 1] = dim
    whole = replace(shard, measures=measures, skipped=problems)
    return whole.select(np.flatnonzero(measures[:, 0] >= 0)) if problems else whole


def _other_width(file: str, whose: str, shape: tuple[int, ...], dim: int) -> InputError:
    remedy = "It seems to be transposed; store it as the others are" if shape[0] == dim else "Extract it as they were"
    return InputError(file, f"{whose} shape is {shape}, and the other features' is (frames, {dim})", remedy)
