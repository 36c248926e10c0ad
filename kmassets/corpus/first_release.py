"""Whether work that the first release did on a corpus still holds. Its receipts named utterances by full paths."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError, Problem
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.listed import ListedShard
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.frontends.kinds import same_front_end
from kmassets.store.receipt import Receipt
from kmassets.store.settings import Values
from kmassets.store.stamps import Digests, InputFiles, Stamp, digest_of

F = TypeVar("F")
_CORRECTED = "this version of kmassets makes other frames of"


def taken_over(
    receipt: Receipt[F], shards: Sequence[Shard], inputs: InputFiles, valid: Sequence[Shard], *, lasting: bool
) -> Receipt[F] | str:
    """The receipt, if its work is of these very frames, or else the reason why it is not.

    :param valid: what a sweep was judged on.
    :param lasting: whether work on the same audio stays, though we have since corrected some of its frames.
    """
    settings, every = receipt.record.settings, [*shards, *valid]
    old, new = _move(settings["first_input"], next(iter(inputs.stamps), None))
    for name, own in ("utterances", shards), ("valid", valid):
        # A list may name files that stayed behind.
        if own and not any(settings.get(name) == released_identity(own, *move) for move in {(old, new), ("", "")}):
            return f"{name} changed"
    skipped = [problem._replace(place=_moved(problem.place, old, new)) for problem in receipt.record.skipped]
    before = _as_corrected(receipt.input_stamps(), inputs, every) if lasting else receipt.input_stamps()
    if reason := inputs.change_since(before) or (not lasting and _revised(every, _was_read(receipt, skipped))):
        return reason
    return replace(receipt, record=replace(receipt.record, skipped=_with_ids(skipped, every)))


def is_correction(reason: str | None) -> bool:
    """Whether ``taken_over`` gave this reason for work on unchanged audio, which only we read differently now."""
    return bool(reason and reason.startswith(_CORRECTED))


def _as_corrected(before: list[Stamp], inputs: InputFiles, shards: Sequence[Shard]) -> list[Stamp]:
    """The stamps, with those of feature shards that we have only corrected since put in today's state."""
    extractions = [shard.extraction for shard in shards if isinstance(shard, StackedShard) and shard.extraction]
    earlier = {path: stamp for own in extractions for path, stamp in zip(own.stamps, own.corrected, strict=False)}

    def is_same(one: Stamp, other: Stamp | None) -> bool:
        return other is not None and (one.digest == other.digest if one.digest else one[:2] == other[:2])

    now = dict(enumerate(inputs.stamps.items()))
    return [now[n][1] if n in now and is_same(own, earlier.get(now[n][0])) else own for n, own in enumerate(before)]


def released_identity(shards: Sequence[Shard], old: str = "", new: str = "") -> str:
    """The first release's digest of some shards' utterances, whose paths began with ``old`` and not ``new``."""
    return digest_of([_identity(shard, old, new) for shard in shards])


def released_frames_id(shards: Sequence[Shard], recorded: FrameKind, digests: Digests) -> str:
    """The first release's digest of the frames that a project's codebook was decided on."""
    return digest_of(_keys(shards, recorded, digests))


def released_speaker_key(
    shards: Sequence[Shard], recorded: FrameKind, digests: Digests, request: Values, normalisation: str
) -> str:
    """The first release's digest of all that one speaker's codebook was fitted from."""
    return digest_of([request, _kind(shards[0], recorded), normalisation, _keys(shards, recorded, digests)])


def _keys(shards: Sequence[Shard], recorded: FrameKind, digests: Digests) -> list[str]:
    """The first release's key of each utterance. One whose frames were corrected gets a key that no receipt has."""
    keys = []
    for shard in shards:
        contents = shard.contents if isinstance(shard, StackedShard) else None
        if isinstance(shard, ListedShard):
            contents = shard.known_contents or shard.contents(digests)
        if contents is None:
            keys += shard.keys(digests)
        else:
            kind, pairs = digest_of(_kind(shard, recorded)), zip(shard.utterances or (), contents, strict=True)
            keys += [digest_of([kind, own, u.id, u.start, u.end, u.channel, u.locator]) for u, own in pairs]
    return keys


def _kind(shard: Shard, recorded: FrameKind) -> Values:
    """The front end as the first release described it, without the options that it has since gained."""
    kind = shard.kind
    name, options = kind.front_end, dict(kind.options)
    if kind.layer and same_front_end(recorded, kind) and not options.pop("pad", 0):
        name, options["revision"] = recorded.front_end, recorded.options.get("revision")
        options.pop("weights", None)
    return {"front_end": name or "unknown", "options": options, "rate": kind.rate or "unknown"}


def _revised(shards: Sequence[Shard], was_read: Callable[[Utterance], bool]) -> str | None:
    for shard in (shard for shard in shards if isinstance(shard, AudioShard)):
        for utterance in shard.utterances:
            try:
                if shard.measure(utterance).revision:
                    return f"{_CORRECTED} {utterance.path}"
            except InputError:
                if was_read(utterance):
                    return f"this version of kmassets refuses {utterance.path}"
    return None


def _was_read(receipt: Receipt[object], skipped: list[Problem]) -> Callable[[Utterance], bool]:
    """A test of whether the old work read an utterance. Only ranks and statistics of a whole split show that."""
    ids, places = set(receipt.columns("id")[0]), {problem.place for problem in skipped}
    is_whole = receipt.record.settings.get("sample", True) is None
    return lambda utterance: utterance.id in ids or (is_whole and utterance.path not in places)


def _with_ids(skipped: list[Problem], shards: Sequence[Shard]) -> list[Problem]:
    """Add the utterances' ids to what was skipped, of which only files were noted. Those that still fail go first."""
    places = {problem.place for problem in skipped}
    suspects: dict[str, list[tuple[bool, str]]] = {}
    for shard in shards if skipped else ():
        for u in shard.utterances if isinstance(shard, ListedShard) else ():
            if u.path in places and isinstance(shard, ListedShard):
                suspects.setdefault(u.path, []).append((not shard.can_read(u), u.id))
    ids = {place: iter(sorted(own, reverse=True)) for place, own in suspects.items()}
    return [p._replace(utterance=next(ids.get(p.place, iter(())), (0, ""))[1]) for p in skipped]


def _moved(path: str, old: str, new: str) -> str:
    return new + path.removeprefix(old) if path.startswith(old) else path


def _move(old: str | None, new: str | None) -> tuple[str, str]:
    """What the corpus's paths began with, and what they begin with now, judged by its first file."""
    old_parts, new_parts = (old or "").split(os.sep), (new or "").split(os.sep)  # noqa: PTH206
    while old_parts and new_parts and old_parts[-1] == new_parts[-1]:
        old_parts, new_parts = old_parts[:-1], new_parts[:-1]
    return os.sep.join(old_parts), os.sep.join(new_parts)  # noqa: PTH118


def _identity(shard: Shard, old: str, new: str) -> tuple[object, str]:
    if isinstance(shard, StackedShard) and shard.released:
        return shard.released[0], str(shard.released[1])

    listed = [(u.id, _moved(u.path, new, old), *u[2:8]) for u in shard.utterances or ()]
    return digest_of(listed), _moved(str(shard.root), new, old) if shard.root else "None"
