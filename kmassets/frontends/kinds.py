"""When two sets of frames are of one kind, and which options a front end takes over from earlier work."""

from collections.abc import Callable, Mapping
from dataclasses import asdict

from kmassets.core.codebook import FrameKind
from kmassets.frontends import describe, is_encoder

_FREE_OPTIONS = {"seed", "precision"}  # They move frames too little for a codebook to mind.


def default_options(kind: FrameKind) -> Mapping[str, object]:
    """What each option was before it existed, and so is wherever a record lacks it."""
    if is_encoder(kind):
        from kmassets.frontends.encoder.options import EncoderOptions

        return asdict(EncoderOptions())
    return describe(kind.front_end).options if kind.front_end else {}


def difference(ours: FrameKind, theirs: FrameKind) -> tuple[str, str] | None:
    """The first thing that keeps a codebook of one kind from labelling the other, as each has it."""
    if ours.portable_name != theirs.portable_name:
        return str(ours.front_end), str(theirs.front_end)
    for key in sorted((ours.options.keys() & theirs.options.keys()) - _FREE_OPTIONS):
        if ours.options[key] != theirs.options[key]:
            return f"{key} = {ours.options[key]}", f"{key} = {theirs.options[key]}"
    return None


def as_recorded(name: str, options: Mapping[str, object], recorded: Callable[[], FrameKind | None]) -> FrameKind:
    """``describe``, but an encoder goes on normalising as it did for the output at hand, unless told otherwise.

    That holds for any of its layers, since a sweep compares several.
    """
    kind = describe(name, options)
    before = recorded() if is_encoder(kind) and "normalize" not in options else None
    if before and _weights(before) == _weights(kind) and "normalize" in before.options:
        return describe(name, {**options, "normalize": before.options["normalize"]})
    return kind


def as_codebook(name: str | None, options: Mapping[str, object], own: FrameKind) -> FrameKind | None:
    """The front end that the user names, or else the codebook's ``own``, whose options fill in those not given."""
    named = describe(name, options) if name else None
    if own.front_end is None or (named and _model(named) != _model(own)):
        return named
    return describe(name or own.front_end, {**own.options, **options}) if name or options else own


def _model(kind: FrameKind) -> tuple[str | None, object]:
    return kind.portable_name, kind.options.get("revision")


def _weights(kind: FrameKind) -> tuple[str, object]:
    name, revision = _model(kind)
    return str(name).rpartition(":")[0], revision
