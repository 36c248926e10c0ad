"""What a model's configuration says of its shape. The weights themselves say which optional parts it has."""

import math
from dataclasses import dataclass
from typing import Self

from kmassets.core.errors import InputError
from kmassets.frontends.encoder.checkpoint import Checkpoint

MODEL_TYPES = ("hubert", "wav2vec2", "wavlm")
_REQUIRED = {"hidden_act": "gelu", "feat_extract_activation": "gelu", "adapter_attn_dim": None}


@dataclass(frozen=True)
class Architecture:
    """Strided convolutions, then transformer blocks."""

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

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        """From ``config.json``, refusing a model that we would compute wrongly."""
        config, where = checkpoint.read_json("config.json") or {}, f"{checkpoint.name}/config.json"
        if config.get("model_type") not in MODEL_TYPES:
            cause = f"the model type is {config.get('model_type')!r}"
            raise InputError(where, cause, f"Use a model of type {', '.join(MODEL_TYPES)}")
        for key, value in _REQUIRED.items():
            if config.get(key, value) != value:
                raise InputError(where, f"{key} is {config[key]!r}", f"Use a model where it is {value}")
        try:
            return cls(
                config["model_type"],
                tuple(map(_positive, config["conv_kernel"])),
                tuple(map(_positive, config["conv_stride"])),
                config["feat_extract_norm"] == "group",
                bool(config["do_stable_layer_norm"]),
                _positive(config["num_hidden_layers"]),
                _positive(config["hidden_size"]),
                _positive(config["num_attention_heads"]),
                float(config["layer_norm_eps"]),
                _positive(config.get("max_bucket_distance", 800)),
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
