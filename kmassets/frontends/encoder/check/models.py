"""Encoders of the published shapes with random weights, so that a check needs no download."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.encoder import Model

_BASE = Architecture(
    "hubert", (10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2), normalises_over_time=True, norm_first=False,
    blocks=6, width=768, heads=12, eps=1e-5, max_distance=800,
)  # fmt: skip
_LARGE = replace(_BASE, normalises_over_time=False, norm_first=True, width=1024, heads=16)
SHAPES = {"base": _BASE, "large": _LARGE, "wavlm": replace(_LARGE, model_type="wavlm")}
"""Each is cut off after its sixth block."""


def random_model(shape: Architecture, channels: int = 512, reach: int = 128, groups: int = 16) -> Model:
    """Tensors under transformers' names, scaled so that no layer's output fades or swells."""
    generator, width, tensors = torch.Generator().manual_seed(0), shape.width, dict[str, Tensor]()

    def draw(*size: int) -> Tensor:
        return torch.randn(size, generator=generator)

    def product(name: str, *size: int, gain: float = 1) -> None:
        tensors[f"{name}.weight"] = draw(*size) * (gain / math.sqrt(math.prod(size[1:])))
        tensors[f"{name}.bias"] = draw(size[0]) / 10

    def norm(name: str, size: int) -> None:
        tensors[f"{name}.weight"], tensors[f"{name}.bias"] = 1 + draw(size) / 10, draw(size) / 10

    for index, kernel in enumerate(shape.kernels):
        name = f"feature_extractor.conv_layers.{index}"
        product(f"{name}.conv", channels, channels if index else 1, kernel, gain=1.5)
        if index == 0 or not shape.normalises_over_time:
            norm(f"{name}.layer_norm", channels)
    norm("feature_projection.layer_norm", channels)
    product("feature_projection.projection", width, channels)
    name = "encoder.pos_conv_embed.conv"
    tensors[f"{name}.bias"] = draw(width) / 10
    tensors[f"{name}.parametrizations.weight.original0"] = (1 + draw(1, 1, reach) / 10) * math.sqrt(width / reach)
    tensors[f"{name}.parametrizations.weight.original1"] = draw(width, width // groups, reach)
    norm("encoder.layer_norm", width)
    for index in range(shape.blocks):
        name = f"encoder.layers.{index}"
        for part in "q", "k", "v", "out":
            product(f"{name}.attention.{part}_proj", width, width, gain=0.5 if part == "out" else 1.4)
        product(f"{name}.feed_forward.intermediate_dense", 4 * width, width)
        product(f"{name}.feed_forward.output_dense", width, 4 * width, gain=0.5)
        norm(f"{name}.layer_norm", width)
        norm(f"{name}.final_layer_norm", width)
        if shape.model_type == "wavlm":
            product(f"{name}.attention.gru_rel_pos_linear", 8, width // shape.heads)
            tensors[f"{name}.attention.gru_rel_pos_const"] = 1 + draw(1, shape.heads, 1, 1) / 10
    if shape.model_type == "wavlm":
        tensors["encoder.layers.0.attention.rel_attn_embed.weight"] = draw(320, shape.heads)
    return Model("random weights", tensors, shape, shape.blocks)
