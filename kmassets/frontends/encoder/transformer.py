"""The transformer of an encoder: the position embedding and the blocks, over (frames, width) tensors."""

import math

import torch
from torch import Tensor

from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.layers import GatedBias
from kmassets.frontends.encoder.pack import Pack
from kmassets.frontends.encoder.weights import Weights


class PositionEmbedding:
    """Adds a wide, grouped convolution of the frames to them."""

    def __init__(self, weights: Weights) -> None:
        self._scale = self._shift = None
        if "batch_norm.weight" in weights:
            norm, filters = weights.under("batch_norm"), weights["conv.weight"]
            self._scale = norm["weight"] / torch.sqrt(norm["running_var"] + 1e-5)
            self._shift = norm["bias"] - norm["running_mean"] * self._scale
        else:
            old = "conv.weight_g" in weights  # torch has had two names for the halves of a weight norm.
            length = weights["conv.weight_g" if old else "conv.parametrizations.weight.original0"]
            direction = weights["conv.weight_v" if old else "conv.parametrizations.weight.original1"]
            filters = direction * (length / direction.square().sum((0, 1), keepdim=True).sqrt())
        self._layers, self._kernel = weights.layers, filters.shape[2]
        self._convolve = self._layers.grouped_convolution(filters, weights["conv.bias"])

    def __call__(self, frames: Tensor, pack: Pack) -> Tensor:
        """The frames with their positions."""
        rows = frames if self._scale is None or self._shift is None else frames * self._scale + self._shift
        reach = self._kernel // 2  # With this many zeros around it, no waveform hears its neighbours.
        places = pack.spread(reach)
        padded = rows.new_zeros(len(rows) + reach * (len(pack.lengths) - 1) + self._kernel - 1, rows.shape[1])
        padded[reach:].index_copy_(0, places, rows)
        return frames + self._layers.in_tiles(self._convolve, padded, window=self._kernel).index_select(0, places)


def distance_bias(embedding: Tensor, frames: int, max_distance: int) -> Tensor:
    """WavLM's bias (heads, 2 frames - 1) for each offset of a key from its query, from 1 - frames on."""
    offsets = torch.arange(1 - frames, frames)
    distances, half, exact = offsets.abs(), len(embedding) // 2, len(embedding) // 4
    # Near offsets have a bucket each; the buckets of far ones widen geometrically.
    far = exact + torch.log(distances.clamp(min=1) / exact) / math.log(max_distance / exact) * (half - exact)
    buckets = torch.where(distances < exact, distances, far.long().clamp(max=half - 1)) + half * (offsets > 0)
    return embedding[buckets.to(embedding.device, non_blocking=True)].T.contiguous()


class Attention:
    """Multi-head self-attention, up to its output projection."""

    def __init__(self, weights: Weights, heads: int) -> None:
        self._layers, self._heads = weights.layers, heads
        matrix, bias = (torch.cat([weights[f"{name}_proj.{part}"] for name in "qkv"]) for part in ("weight", "bias"))
        self._inputs = self._layers.linear(matrix, bias, rounded=True)
        if "gru_rel_pos_const" in weights:
            # Each of the two gates is the sum of four outputs.
            gate = (weights[f"gru_rel_pos_linear.{part}"].unflatten(0, (2, 4)).sum(1) for part in ("weight", "bias"))
            self._gate = (*gate, weights["gru_rel_pos_const"].flatten())

    def __call__(self, frames: Tensor, pack: Pack, distances: Tensor | None) -> Tensor:
        """Attend within each waveform. ``distances`` is WavLM's ``distance_bias``."""
        bias = None if distances is None else GatedBias(distances, frames, *self._gate)
        return self._layers.attend(self._layers.in_tiles(self._inputs, frames), self._heads, pack, bias)


class Block:
    """Attention and a feed-forward network, each added to its input."""

    def __init__(self, weights: Weights, architecture: Architecture) -> None:
        self._layers, self._norm_first = weights.layers, architecture.norm_first
        self._attend = Attention(weights.under("attention"), architecture.heads)
        self._project = weights.linear("attention.out_proj")
        self._attention_norm = weights.layer_norm("layer_norm", architecture.eps)
        self._widen = weights.linear("feed_forward.intermediate_dense", gelu=True)
        self._narrow = weights.linear("feed_forward.output_dense")
        self._feed_forward_norm = weights.layer_norm("final_layer_norm", architecture.eps)

    def __call__(self, frames: Tensor, pack: Pack, distances: Tensor | None) -> Tensor:
        """The block's output."""
        attended = self._attend(self._attention_norm(frames) if self._norm_first else frames, pack, distances)
        return self._layers.in_tiles(self._finish, frames, attended)

    def _finish(self, frames: Tensor, attended: Tensor) -> Tensor:
        """The steps that take each frame on its own."""
        frames = frames + self._project(attended)
        if self._norm_first:
            return frames + self._narrow(self._widen(self._feed_forward_norm(frames)))
        frames = self._attention_norm(frames)
        return self._feed_forward_norm(frames + self._narrow(self._widen(frames)))
