"""An encoder from the waveform up to a given block."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.convolutions import Convolutions
from kmassets.frontends.encoder.layers import Layer, Weights, in_tiles
from kmassets.frontends.encoder.transformer import Block, PositionEmbedding, distance_bias


class Network:
    """Holds only the weights of the first ``blocks`` blocks. Calls change nothing, so threads can share it."""

    def __init__(self, weights: Weights, architecture: Architecture, blocks: int, *, final_proj: bool) -> None:
        projection, encoder = weights.under("feature_projection"), weights.under("encoder")
        self._stem: list[Layer] = [Convolutions(weights.under("feature_extractor.conv_layers"), architecture)]
        if "layer_norm.weight" in projection:
            self._stem.append(projection.layer_norm("layer_norm", architecture.eps))
        self._stem += [
            partial(in_tiles, projection.linear("projection")),
            Tensor.float,
            PositionEmbedding(encoder.under("pos_conv_embed")),
        ]
        # Other models have this norm after their last block, where fairseq skips it whenever a layer is named.
        if not architecture.norm_first:
            self._stem.append(encoder.layer_norm("layer_norm", architecture.eps))
        self._blocks = [Block(encoder.under(f"layers.{index}"), architecture) for index in range(blocks)]
        is_wavlm = architecture.model_type == "wavlm"
        self._distances = encoder["layers.0.attention.rel_attn_embed.weight"] if is_wavlm else None
        self._max_distance = architecture.max_distance
        self._head: Layer = weights.linear("final_proj") if final_proj else torch.nn.Identity()

    def __call__(self, waveform: Tensor, layers: Sequence[int]) -> list[Tensor]:
        """The float32 output of each of the ``layers``, counted from 1."""
        frames = waveform
        for step in self._stem:
            frames = step(frames)
        bias = None if self._distances is None else distance_bias(self._distances, len(frames), self._max_distance)
        outputs = {}
        for layer, block in enumerate(self._blocks[: max(layers)], start=1):
            frames = block(frames, bias)
            if layer in layers:
                outputs[layer] = in_tiles(self._head, frames).float()
        return [outputs[layer] for layer in layers]
