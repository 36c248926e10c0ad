"""The name and the options of an encoder."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from kmassets.core.codebook import FrameKind
from kmassets.core.errors import InputError
from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.checkpoint import Checkpoint
from kmassets.frontends.options import CHANNELS, FLAG, SAMPLE_RATE, Rule, one_of, option, override, real, whole


@dataclass(frozen=True)
class EncoderOptions:
    """The model supplies ``revision``, ``sample_rate`` and ``normalize`` unless the user does."""

    revision: str = option("", Rule("a branch, tag or commit", lambda text: text or None))
    channels: str = option("mean", CHANNELS)
    sample_rate: int = option(16000, SAMPLE_RATE)
    normalize: bool = option(default=False, rule=FLAG)
    normalize_eps: float = option(1e-7, real(1e-12, 1))
    max_chunk: int = option(1_600_000, whole(4000, 16_000_000))
    final_proj: bool = option(default=False, rule=FLAG)
    precision: str = option("float32", one_of("float32", "16bit", "8bit", "bfloat16"))


def parse_name(name: str) -> tuple[str, int | None]:
    """The model and the layer of ``hf:MODEL:LAYER`` or ``hf:MODEL``.

    A path may hold colons. A number after the last is the layer, unless the path only exists with that number.
    """
    rest = name.strip()[len("hf:") :]
    parts = re.fullmatch(r"(.+):([0-9]{1,4})", rest, re.DOTALL)
    if parts is None or (_exists(rest) and not _exists(parts[1])):
        return rest, None
    return parts[1], int(parts[2])


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111  Unlike Path's, these raise nothing.


def split_name(name: str) -> tuple[str, int]:
    """The model and the layer of ``hf:MODEL:LAYER``."""
    model, layer = parse_name(name)
    if layer is None:
        remedy = "Write hf:MODEL:LAYER, such as hf:facebook/hubert-base-ls960:9"
        raise InputError(f"front end {name!r}", "it needs a model and a layer number", remedy)
    return model, layer


def count_layers(model: str, revision: str | None = None) -> int:
    """The last layer of a model: a hub name, a folder or a checkpoint file."""
    return Architecture.read(Checkpoint(model, revision)).blocks


def describe_encoder(name: str, given: Mapping[str, Any]) -> FrameKind:
    """An encoder with the user's options, and the model's own settings for the rest."""
    where = f"front end {name!r}"
    model, layer = split_name(name)
    options = override(EncoderOptions(), given, where=where)
    checkpoint = Checkpoint(model, options.revision or None)
    architecture = Architecture.read(checkpoint)
    if not 1 <= layer <= architecture.blocks:
        raise InputError(where, f"the model has no layer {layer}", f"Give one from 1 to {architecture.blocks}")
    options = replace(options, revision=checkpoint.revision)
    if unstated := {"normalize", "sample_rate"} - given.keys():  # Recorded options need no call to the hub.
        trained = _as_trained(checkpoint, architecture)
        options = override(options, {key: trained[key] for key in unstated}, where=checkpoint.name)
    return FrameKind(f"hf:{checkpoint.name}:{layer}", asdict(options), options.sample_rate / architecture.hop)


def _as_trained(checkpoint: Checkpoint, architecture: Architecture) -> dict[str, Any]:
    """The options that give a model its audio as it was trained on it."""
    config = checkpoint.read_json("preprocessor_config.json")
    if config is None:
        config = (checkpoint.read_json("processor_config.json") or {}).get("feature_extractor")
    if not isinstance(config, dict):
        config = {}
    # fairseq never normalises the audio of a model that normalises over time, though many hub folders say to.
    normalize = not architecture.normalises_over_time and config.get("do_normalize", True)
    return {"normalize": normalize, "sample_rate": config.get("sampling_rate", 16000)}
