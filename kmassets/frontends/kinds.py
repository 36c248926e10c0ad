"""When two sets of frames are of one kind, and which options a front end takes over from earlier work."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace

from kmassets.core.codebook import FrameKind
from kmassets.core.errors import InputError
from kmassets.frontends import describe, is_encoder

IDENTITY = frozenset({"weights", "revision"})
"""The options that say which model an encoder is."""
_FREE_OPTIONS = {"seed", "precision"}  # They move frames too little for a codebook to mind.
_GOING_ON = (
    "Going on with normalize={had}, as earlier work here recorded. A new output of this model would have {new}, "
    "which the option normalize={new} gives."
)


def default_options(kind: FrameKind) -> Mapping[str, object]:
    """What each option was before it existed, and so is wherever a record lacks it."""
    if is_encoder(kind):
        from kmassets.frontends.encoder.options import EncoderOptions

        return asdict(EncoderOptions())
    return describe(kind.front_end).options if kind.front_end else {}


def same_front_end(one: FrameKind, other: FrameKind) -> bool:
    """Whether two kinds have one front end, options aside. For encoders, that is the same layers and weights."""
    if not one.layers or not other.layers:
        return one.front_end == other.front_end
    return one.layers == other.layers and _same_weights(one, other)


def difference(ours: FrameKind, theirs: FrameKind) -> tuple[str, str] | None:
    """The first thing that keeps a codebook of one kind from labelling the other, as each has it."""
    if not same_front_end(ours, theirs):
        if ours.layers and ours.layers == theirs.layers:
            return _with_weights(ours), _with_weights(theirs)
        return str(ours.front_end), str(theirs.front_end)
    one, other = ({"pad": 0, **kind.options} if kind.layers else kind.options for kind in (ours, theirs))
    for key in sorted((one.keys() & other.keys()) - _FREE_OPTIONS - IDENTITY):
        if one[key] != other[key]:
            return f"{key} = {one[key]}", f"{key} = {other[key]}"
    return None


def as_recorded(name: str, options: Mapping[str, object], recorded: Callable[[], FrameKind | None]) -> FrameKind:
    """Describe a front end. An encoder goes on normalising as it did for an earlier output, unless told otherwise.

    That holds for any of its layers, since a sweep compares several, and for any form of its weights. But an output
    that took its normalising from this model's files goes on following them, so that mending them is not ignored.
    """
    kind, keys = describe(name, options), {"normalize", "normalize_eps"}
    before = recorded() if is_encoder(kind) else None
    if not before or not before.layers or not _same_weights(before, kind):
        return kind
    follows = before.follows_model and before.at_layers(kind.layers).front_end == kind.front_end
    if (follows or "normalize" in options) and kind.options["normalize"] != before.options.get("normalize"):
        return kind
    kind = replace(kind, follows_model=kind.follows_model and before.follows_model)
    if "normalize" not in options and (had := before.options.get("normalize")) == (not kind.options["normalize"]):
        logging.getLogger("kmassets").info(_GOING_ON.format(had=str(had).lower(), new=str(not had).lower()))
    kept = {key: before.options[key] for key in (keys - options.keys()) & before.options.keys()}
    return _following(before, kind if kept.items() <= kind.options.items() else describe(name, {**options, **kept}))


def as_codebook(name: str | None, options: Mapping[str, object], own: FrameKind) -> FrameKind | None:
    """The front end that the user names, or else the codebook's ``own``, whose options fill in those not given."""
    if own.front_end is None:
        return describe(name, options) if name else None
    if not name:
        return describe(own.front_end, {**own.options, **options}) if options else own
    named = describe(name, options)
    if not is_encoder(named):
        return describe(name, {**own.options, **options}) if named.front_end == own.front_end else named
    if not (binding := binding_options(name, own)):
        return named
    precision = own.options.get("precision", "float32")
    return _following(own, describe(name, {"precision": precision, **binding, **options}))


def binding_options(name: str, own: FrameKind) -> dict[str, object]:
    """The options that a codebook of this kind needs of the encoder ``name``. No options, for another encoder."""
    binding = {key: value for key, value in own.options.items() if key not in IDENTITY | _FREE_OPTIONS}
    if str(own.front_end).rpartition(":")[0] == name.strip().rpartition(":")[0] and own.portable_name == own.front_end:
        binding |= {key: own.options[key] for key in IDENTITY & own.options.keys()}  # The hub may have moved on.
    with suppress(InputError):  # Another model need not take this one's options.
        if own.layers and same_front_end(describe(name, binding), own):
            return binding
    return {}


def _following(before: FrameKind, kind: FrameKind) -> FrameKind:
    """Give a local model the revision in a receipt that lacks ``weights``, which knows the model by that alone."""
    if "weights" in before.options or "revision" not in before.options or kind.portable_name == kind.front_end:
        return kind
    return replace(kind, options={**kind.options, "revision": before.options["revision"]})


def _same_weights(one: FrameKind, other: FrameKind) -> bool:
    from kmassets.frontends.encoder.identity import same_weights

    return same_weights(one, other)


def _with_weights(kind: FrameKind) -> str:
    key = next((key for key in ("weights", "revision") if key in kind.options), None)
    return f"{kind.front_end} ({key} {kind.options[key]})" if key else str(kind.front_end)
