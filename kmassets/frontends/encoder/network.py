"""An encoder from the waveform up to a given block."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.convolutions import Convolutions
from kmassets.frontends.encoder.layers import Layer
from kmassets.frontends.encoder.pack import Pack, Waveform
from kmassets.frontends.encoder.transformer import Block, PositionEmbedding, distance_bias
from kmassets.frontends.encoder.weights import Weights


class Network:
    """An encoder with only its first ``blocks`` blocks. Calls change nothing, so threads can share it."""

    def __init__(self, weights: Weights, architecture: Architecture, blocks: int, *, final_proj: bool) -> None:
        self.layers, self._architecture = weights.layers, architecture
        projection, encoder = weights.under("feature_projection"), weights.under("encoder")
        nothing: Layer = torch.nn.Identity()
        self._convolutions = Convolutions(weights.under("feature_extractor.conv_layers"), architecture)
        has_norm = "layer_norm.weight" in projection
        self._projection_norm = projection.layer_norm("layer_norm", architecture.eps) if has_norm else nothing
        self._project = projection.finer().linear("projection")
        self._positions = PositionEmbedding(encoder.under("pos_conv_embed"))
        # Other models have this norm after their last block, where fairseq skips it whenever a layer is named.
        self._norm = nothing if architecture.norm_first else encoder.layer_norm("layer_norm", architecture.eps)
        self._blocks = [Block(encoder.under(f"layers.{index}"), architecture) for index in range(blocks)]
        is_wavlm = architecture.model_type == "wavlm"
        self._distances = encoder["layers.0.attention.rel_attn_embed.weight"] if is_wavlm else None
        self._head = weights.finer().linear("final_proj") if final_proj else nothing

    def prepare(self, samples: Tensor) -> Waveform:
        """The part of the work that the host does for each waveform."""
        return self._convolutions.prepare(samples)

    def __call__(self, waveforms: Sequence[Waveform], wanted: Collection[int]) -> tuple[dict[int, Tensor], list[int]]:
        """The float32 output of each wanted block, counted from 1, and how many of its rows each waveform has."""
        pack = Pack(waveforms, self._architecture, self.layers.device)
        distances = None
        if self._distances is not None:
            distances = distance_bias(self._distances, max(pack.lengths), self._architecture.max_distance)
        frames = self.layers.in_tiles(self._project, self._projection_norm(self._convolutions(pack)))
        frames = self._norm(self._positions(frames.float(), pack))
        outputs = {}
        for number, block in enumerate(self._blocks[: max(wanted)], start=1):
            frames = block(frames, pack, distances)
            if number in wanted:
                outputs[number] = self.layers.in_tiles(self._head, frames).float()
        return outputs, pack.lengths
