"""The models that transformers computes for us, and what must be known of each before it is loaded."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Config = Mapping[str, Any]
Windows = tuple[Sequence[int], Sequence[int]]
"""The length and the stride of the window that each step takes of the one before, from samples up to frames."""


def _convolutions(config: Config) -> Windows:
    return config["conv_kernel"], config["conv_stride"]


def _pooled(config: Config) -> Windows:
    return [*config["conv_kernel"], config["squeeze_factor"]], [*config["conv_stride"], config["squeeze_factor"]]


class Family(NamedTuple):
    """How to run one type of transformers' models. The defaults are those of wav2vec 2.0 and its like."""

    windows: Callable[[Config], Windows] = _convolutions
    blocks: str = "num_hidden_layers"
    """The key of the configuration that counts the blocks. The next two are keys as well."""
    width: str = "hidden_size"
    heads: str = "num_attention_heads"
    path: str = "encoder.layers"
    """The module that lists the blocks."""
    last_norm: str | None = None
    """The module that turns the last block's output into the last layer, as in transformers' ``hidden_states``."""
    extractor: Callable[[Config], tuple[str, dict[str, Any]]] | None = None
    """The class that makes filter banks for it, with its arguments. Without one, the model takes the waveform."""
    normalize: bool = True
    """Whether the waveform is normalised if the model's files do not say."""
    max_chunk: int = 640_000
    """Attention with relative positions takes memory in the square of this."""
    is_fixed: bool = False
    """Whether the model takes no chunk longer than that."""


FAMILIES = {
    "whisper": Family(
        lambda _: ([1], [320]),  # Its windows are centred, so a frame starts with its first sample.
        "encoder_layers",
        "d_model",
        "encoder_attention_heads",
        last_norm="encoder.layer_norm",
        extractor=lambda config: ("WhisperFeatureExtractor", {"feature_size": config["num_mel_bins"]}),
        normalize=False,
        max_chunk=480_000,
        is_fixed=True,
    ),
    "wav2vec2-bert": Family(
        lambda _: ([400, 2], [160, 2]), extractor=lambda _: ("SeamlessM4TFeatureExtractor", {}), normalize=False
    ),
    "moonshine": Family(
        lambda _: ([127, 7, 3], [64, 3, 2]),
        "encoder_num_hidden_layers",
        heads="encoder_num_attention_heads",
        last_norm="encoder.layer_norm",
        normalize=False,
    ),
    "sew": Family(_pooled),
    "sew-d": Family(_pooled, path="encoder.encoder.layer"),
    **dict.fromkeys(("data2vec-audio", "wav2vec2-conformer", "unispeech", "unispeech-sat"), Family()),
    **dict.fromkeys(("hubert", "wav2vec2"), Family()),  # With attention adapters or another activation.
}
