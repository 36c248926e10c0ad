"""The name and the options of an encoder."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from kmassets.core.codebook import FrameKind, spell_layers
from kmassets.core.errors import InputError
from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.checkpoint import AbsentError, Checkpoint
from kmassets.frontends.encoder.families import Family
from kmassets.frontends.encoder.identity import agree, name_weights
from kmassets.frontends.options import CHANNELS, FLAG, SAMPLE_RATE, Rule, one_of, option, override, real, whole


@dataclass(frozen=True)
class EncoderOptions:
    """An encoder's options, which docs/encoders.md lists. The model's own files supply some of the defaults."""

    revision: str = option("", Rule("a branch, tag or commit", lambda text: text or None))
    weights: str = option("", Rule("the name of a model's weights", lambda text: text.lower() or None))
    channels: str = option("mean", CHANNELS)
    sample_rate: int = option(16000, SAMPLE_RATE)
    normalize: bool = option(default=False, rule=FLAG)
    normalize_eps: float = option(1e-7, real(1e-12, 1))
    max_chunk: int = option(1_600_000, whole(4000, 16_000_000))
    pad: int = option(0, whole(0, 16000))
    final_proj: bool = option(default=False, rule=FLAG)
    precision: str = option("float32", one_of("float32", "16bit", "8bit", "bfloat16"))


def parse_name(name: str) -> tuple[str, tuple[int, ...]]:
    """The model and the layers of ``hf:MODEL:LAYER``, ``hf:MODEL:6,9,12`` or ``hf:MODEL``.

    A path may hold colons. A number after the last is the layer, unless the path only exists with that number.
    """
    rest = name.strip()[len("hf:") :]
    parts = re.fullmatch(r"(.+):([0-9]{1,4}(?: *, *[0-9]{1,4})*),?", rest, re.DOTALL)
    if parts is None or (_exists(rest) and not _exists(parts[1])):
        return rest, ()
    return parts[1], tuple(map(int, parts[2].split(",")))


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111  Unlike Path's, these raise nothing.


def split_name(name: str) -> tuple[str, tuple[int, ...]]:
    """The model and the layers of a name that must have some."""
    model, layers = parse_name(name)
    if len(set(layers)) < len(layers):
        raise InputError(f"front end {name!r}", "it names a layer twice", "Give each layer once")
    if not layers:
        remedy = "Write hf:MODEL:LAYER, such as hf:facebook/hubert-base-ls960:9"
        raise InputError(f"front end {name!r}", "it needs a model and a layer number", remedy)
    return model, layers


def count_layers(model: str, revision: str | None = None) -> int:
    """The last layer of a model: a hub name, a folder or a checkpoint file."""
    return Architecture.read(Checkpoint(model, revision)).blocks


def describe_encoder(name: str, given: Mapping[str, Any]) -> FrameKind:
    """An encoder with the user's options, and the model's own settings for the rest."""
    where = f"front end {name!r}"
    model, layers = split_name(name)
    options, ending = override(EncoderOptions(), given, where=where), spell_layers(layers)
    checkpoint = _find(model, ending, options)
    architecture = Architecture.read(checkpoint)
    if absent := [layer for layer in layers if not 1 <= layer <= architecture.blocks]:
        raise InputError(where, f"the model has no layer {absent[0]}", f"Give one from 1 to {architecture.blocks}")
    family = architecture.family
    if options.final_proj and (family or "final_proj.weight" not in checkpoint.arrays):
        remedy = "Use a ContentVec model, or drop the option"
        raise InputError(checkpoint.name, "the model has no final_proj layer", remedy)
    weights, remedy = name_weights(checkpoint, final_proj=options.final_proj), _ask_for_place(ending)
    if options.weights and not agree(options.weights, weights):
        cause = f"these are other weights ({weights}) than the frames were made with ({options.weights})"
        raise InputError(checkpoint.name, cause, remedy)
    if (
        options.revision
        and not options.weights
        and checkpoint.is_local
        and not checkpoint.has_revision(options.revision)
    ):
        raise InputError(
            checkpoint.name, f"the model is now revision {checkpoint.revision}, not {options.revision}", remedy
        )
    options = replace(options, revision=checkpoint.revision, weights=weights)
    if family and "max_chunk" not in given:
        options = replace(options, max_chunk=family.max_chunk)
    if family and family.is_fixed and options.max_chunk > family.max_chunk:
        raise InputError(where, f"the model takes at most {family.max_chunk} samples at once", "Lower max_chunk")
    if unstated := {"normalize", "normalize_eps", "sample_rate"} - given.keys():  # Recorded ones need no hub.
        trained = {"normalize": (family or Family()).normalize} | checkpoint.audio
        options = override(options, {key: trained[key] for key in unstated & trained.keys()}, where=checkpoint.name)
    if not options.normalize and "normalize_eps" not in given:  # Then it must not tell two forms of a model apart.
        options = replace(options, normalize_eps=EncoderOptions.normalize_eps)
    rate = options.sample_rate / architecture.hop
    return FrameKind(f"hf:{checkpoint.name}:{ending}", asdict(options), rate, follows_model="normalize" in unstated)


def _find(model: str, layers: str, options: EncoderOptions) -> Checkpoint:
    """Find the model. For recorded weights any commit will do that has them, and a cached one is tried first."""
    for revision in (options.revision, "main") if options.weights and not _exists(model) else ():
        with suppress(InputError):
            cached = Checkpoint(model, revision, downloads=False)
            if agree(name_weights(cached, final_proj=options.final_proj), options.weights):
                return cached
    is_recorded = options.weights or re.fullmatch("[0-9a-f]{16}|[0-9a-f]{40}", options.revision)
    try:
        checkpoint = Checkpoint(model, options.revision)
        if is_recorded:
            checkpoint.weight_files()  # The hub's cache may hold a model's settings alone.
    except AbsentError as error:
        if not is_recorded:
            raise
        cause = f"the encoder that the frames were made with is not here: {error.cause}"
        raise InputError(model, cause, _ask_for_place(layers)) from error
    return checkpoint


def _ask_for_place(layers: str) -> str:
    return f"Say where that model is, with --front-end hf:PLACE:{layers} or a project's front_end"
