"""The transformer of an encoder: the position embedding and the blocks, over (frames, width) tensors."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.layers import Weights, grouped_convolution, in_tiles, linear

BIASED_QUERIES = 256
"""WavLM's attention bias is made for this many frames at a time: whole, it takes over a gigabyte."""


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
        self._kernel, self._convolve = filters.shape[2], grouped_convolution(filters, weights["conv.bias"])

    def __call__(self, frames: Tensor) -> Tensor:
        """The frames with their positions."""
        rows = frames if self._scale is None or self._shift is None else frames * self._scale + self._shift
        rows = functional.pad(rows, (0, 0, self._kernel // 2, (self._kernel - 1) // 2))
        return frames + in_tiles(self._convolve, rows, window=self._kernel)


def distance_bias(embedding: Tensor, frames: int, max_distance: int) -> Tensor:
    """WavLM's bias (heads, 2 frames - 1) for each offset of a key from its query, from 1 - frames on."""
    offsets = torch.arange(1 - frames, frames)
    distances, half, exact = offsets.abs(), len(embedding) // 2, len(embedding) // 4
    # Near offsets have a bucket each; the buckets of far ones widen geometrically.
    far = exact + torch.log(distances.clamp(min=1) / exact) / math.log(max_distance / exact) * (half - exact)
    buckets = torch.where(distances < exact, distances, far.long().clamp(max=half - 1)) + half * (offsets > 0)
    return embedding[buckets.to(embedding.device)].T.contiguous()


class Attention:
    """Multi-head self-attention, up to its output projection."""

    def __init__(self, weights: Weights, heads: int) -> None:
        self._heads = heads
        matrix, bias = (torch.cat([weights[f"{name}_proj.{part}"] for name in "qkv"]) for part in ("weight", "bias"))
        self._inputs = linear(matrix, bias, weights.dtype)
        if "gru_rel_pos_const" in weights:
            self._gate_level = weights["gru_rel_pos_const"].flatten()
            # Each of the two gates is the sum of four outputs.
            self._gate = [
                weights[f"gru_rel_pos_linear.{part}"].unflatten(0, (2, 4)).sum(1) for part in ("weight", "bias")
            ]

    def __call__(self, frames: Tensor, bias: Tensor | None) -> Tensor:
        """``bias`` is WavLM's ``distance_bias``."""
        inputs = in_tiles(self._inputs, frames)
        queries, keys, values = inputs.view(1, len(frames), 3, self._heads, -1).permute(2, 0, 3, 1, 4)
        if bias is None:
            mixed = functional.scaled_dot_product_attention(queries, keys, values)
        else:
            first, second = functional.linear(frames.unflatten(1, (self._heads, -1)), *self._gate).sigmoid().unbind(2)
            gates = (first * (second * self._gate_level - 1) + 2).T[:, :, None]
            backwards = bias.unfold(1, len(frames), 1)  # A view, whose row i is that of the i-th query from the end.
            parts = []
            for start in range(0, len(frames), BIASED_QUERIES):
                stop = min(start + BIASED_QUERIES, len(frames))
                mask = backwards[:, len(frames) - stop : len(frames) - start].flip(1).mul_(gates[:, start:stop])
                mask = mask[None].to(keys.dtype).contiguous()
                parts.append(functional.scaled_dot_product_attention(queries[:, :, start:stop], keys, values, mask))
            mixed = torch.cat(parts, dim=2)
        return mixed[0].transpose(0, 1).flatten(1)


class Block:
    """Attention and a feed-forward network, each added to its input."""

    def __init__(self, weights: Weights, architecture: Architecture) -> None:
        self._norm_first = architecture.norm_first
        self._attend = Attention(weights.under("attention"), architecture.heads)
        self._project = weights.linear("attention.out_proj")
        self._attention_norm = weights.layer_norm("layer_norm", architecture.eps)
        self._widen = weights.linear("feed_forward.intermediate_dense", gelu=True)
        self._narrow = weights.linear("feed_forward.output_dense")
        self._feed_forward_norm = weights.layer_norm("final_layer_norm", architecture.eps)

    def __call__(self, frames: Tensor, bias: Tensor | None) -> Tensor:
        """The block's output."""
        attended = self._attend(self._attention_norm(frames) if self._norm_first else frames, bias)
        return in_tiles(self._finish, frames, attended)

    def _finish(self, frames: Tensor, attended: Tensor) -> Tensor:
        """The steps that take each frame on its own."""
        frames = frames + self._project(attended)
        if self._norm_first:
            return frames + self._narrow(self._widen(self._feed_forward_norm(frames)))
        frames = self._attention_norm(frames)
        return self._feed_forward_norm(frames + self._narrow(self._widen(frames)))
