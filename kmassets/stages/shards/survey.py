"""The early look at every input, which gives one report of all that is wrong."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.stages.job import Advance, Job
from kmassets.stages.parallel import in_order
from kmassets.stages.shards.audio import AudioShard
from kmassets.stages.shards.base import Shard
from kmassets.stages.shards.listed import ListedShard
from kmassets.store.stamps import Stamp, hashed, look_at, remember

Finding = tuple[int, int] | InputError
_AT_ONCE = 32


def survey(shards: Sequence[Shard], job: Job, unlisted: Sequence[InputError] = ()) -> list[Shard]:
    """The shards with their shapes known, less any bad inputs that the job may skip.

    :param unlisted: bad inputs that the shards already leave out, for the same report.
    """
    unseen = [shard for shard in shards if isinstance(shard, ListedShard) and shard.shapes is None]
    with job.reporter.progress("Checking inputs", sum(shard.size for shard in unseen), "utterances") as advance:
        found = in_order(lambda shard: _measure(shard, job, advance), unseen, job.width if unseen else 1)
        findings = dict(zip(map(id, unseen), found, strict=True))
    shapes = [found for found in chain(*findings.values()) if not isinstance(found, InputError)]
    shapes += [shard.shape for shard in shards if id(shard) not in findings]
    dim = next(iter(Counter(dim for frames, dim in shapes if frames).most_common(1)), (0, 0))[0]
    surveyed: list[Shard] = []
    for shard in shards:
        if isinstance(shard, ListedShard) and id(shard) in findings:
            surveyed.append(_without_bad(shard, findings[id(shard)], dim))
        elif shard.kind != shards[0].kind:
            cause = f"was made by another front end, or with other options, than {shards[0].name}"
            raise InputError(shard.files[0], cause, "Extract all ranks again with one front end")
        elif shard.shape[0] and shard.shape[1] != dim:
            raise _other_width(shard.files[0], "its", shard.shape, dim)
        else:
            surveyed.append(shard)
    job.tolerate([*unlisted, *skipped_in(surveyed)])
    return surveyed


def skipped_in(shards: Sequence[Shard]) -> list[InputError]:
    """The bad inputs of all shards."""
    return [problem for shard in shards for problem in shard.skipped]


def _measure_on_node(shards: list[Shard], job: Job, _scratch: Path) -> tuple[list[Finding], list[Stamp]]:
    """The node also hashes the files, so that the driver never reads them."""
    listed = [shard for shard in shards if isinstance(shard, ListedShard)]
    findings = [found for shard in listed for found in _measure(shard, job, lambda _count: None)]
    return findings, [hashed(look_at(file)) for shard in listed for file in shard.files]


def _measure(shard: ListedShard, job: Job, advance: Advance) -> list[Finding]:
    if job.nodes:
        findings, stamps = job.nodes.call(_measure_on_node, [shard], counted=False)
        remember(stamps)
        advance(shard.size)
        return findings

    def measure(utterance: Utterance) -> Finding:
        try:
            return shard.measure(utterance)
        except InputError as error:
            return error

    batches = [shard.utterances[start : start + _AT_ONCE] for start in range(0, shard.size, _AT_ONCE)]
    # Only audio is checked outside the interpreter, where threads help.
    threads = max(1, min(job.compute.threads, len(batches))) if isinstance(shard, AudioShard) else 1
    findings = []
    for found in in_order(lambda batch: list(map(measure, batch)), batches, threads):
        findings += found
        advance(len(found))
    return findings


def _without_bad(shard: ListedShard, findings: list[Finding], dim: int) -> ListedShard:
    utterances, shapes, skipped = [], [], list(shard.skipped)
    for utterance, found in zip(shard.utterances, findings, strict=True):
        if isinstance(found, InputError):
            skipped.append(found)
        elif found[0] and found[1] != dim:
            skipped.append(_other_width(utterance.path, f"{utterance.id}'s", found, dim))
        else:
            utterances.append(utterance)
            shapes.append((found[0], dim))
    return replace(shard, utterances=utterances, shapes=np.array(shapes, np.int64).reshape(-1, 2), skipped=skipped)


def _other_width(file: str, whose: str, shape: tuple[int, int], dim: int) -> InputError:
    remedy = "It seems to be transposed; store it as the others are" if shape[0] == dim else "Extract it as they were"
    return InputError(file, f"{whose} shape is {shape}, and the other features' is (frames, {dim})", remedy)
