"""What a model's configuration says of its shape. The weights themselves say which optional parts it has."""

import math
from dataclasses import dataclass
from typing import Self

from kmassets.core.errors import InputError
from kmassets.frontends.encoder.checkpoint import OWN_TYPES, Checkpoint
from kmassets.frontends.encoder.families import FAMILIES, Family

_OWN = {"hidden_act": "gelu", "feat_extract_activation": "gelu", "adapter_attn_dim": None}


@dataclass(frozen=True)
class Architecture:
    """The shape of an encoder: strided convolutions, then transformer blocks."""

    model_type: str
    kernels: tuple[int, ...]
    strides: tuple[int, ...]
    normalises_over_time: bool
    """Base models normalise each channel of the first convolution over time; Large ones, each frame of every one."""
    norm_first: bool
    """Whether a block normalises before attention and feed-forward (stable layer norm), or after."""
    blocks: int
    width: int
    heads: int
    eps: float
    max_distance: int
    """Where WavLM stops telling relative positions apart."""
    family: Family | None = None
    """How transformers computes the model, if our own network does not."""

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        """Read the shape from a model's configuration, and refuse a model that we would compute wrongly."""
        config, where = checkpoint.config, checkpoint.config_name
        name, types = config.get("model_type"), list(dict.fromkeys([*OWN_TYPES, *FAMILIES]))
        if name not in types:
            raise InputError(where, f"the model type is {name!r}", f"Use a model of type {', '.join(types)}")
        odd = next((key for key, value in _OWN.items() if config.get(key, value) != value), None)
        if odd and name not in FAMILIES:
            raise InputError(where, f"{odd} is {config[odd]!r}", f"Use a model where it is {_OWN[odd]}")
        family = FAMILIES[name] if odd or name not in OWN_TYPES else None
        try:
            keys = family or Family()
            kernels, strides = keys.windows(config)
            return cls(
                name,
                tuple(map(_positive, kernels)),
                tuple(map(_positive, strides)),
                not family and config["feat_extract_norm"] == "group",
                not family and bool(config["do_stable_layer_norm"]),
                _positive(config[keys.blocks]),
                _positive(config[keys.width]),
                _positive(config[keys.heads]),
                0.0 if family else float(config["layer_norm_eps"]),
                _positive(config.get("max_bucket_distance", 800)),
                family,
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(where, f"a setting is missing or invalid ({error})", "Copy the file again") from error

    @property
    def hop(self) -> int:
        """Samples from one frame to the next."""
        return math.prod(self.strides)

    @property
    def window(self) -> int:
        """Samples that one frame of the convolutions sees."""
        return 1 + sum((kernel - 1) * math.prod(self.strides[:index]) for index, kernel in enumerate(self.kernels))


def _positive(value: object) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{value!r} is not a positive integer")
    return value
