"""The layers of an encoder as torch computes them, on (frames, channels) tensors of one waveform."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from kmassets.frontends.encoder.cores import ONE_CORE, Cores
from kmassets.frontends.encoder.pack import Pack

Layer = Callable[[Tensor], Tensor]

TILE_FRAMES = 384
BIASED_QUERIES = 256
"""WavLM's attention bias is made for this many frames at a time: whole, it takes over a gigabyte."""
_TILE_LENGTHS = 8
_LEAST_SHARED_TILE = 48
_GPU_TILE_FACTOR = 16


class GatedBias(NamedTuple):
    """What WavLM adds to attention's scores: a bias for each distance, times a gate that the query's frame sets."""

    distances: Tensor
    """(heads, 2 n - 1), for each offset of a key from its query from 1 - n on. The longest waveform has n frames."""
    frames: Tensor
    weight: Tensor
    bias: Tensor
    level: Tensor

    def gates(self, heads: int) -> Tensor:
        """The gate of each head and frame, as (heads, frames)."""
        halves = functional.linear(self.frames.unflatten(1, (heads, -1)), self.weight, self.bias)
        first, second = halves.sigmoid().unbind(2)
        return (first * (second * self.level - 1) + 2).T


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether oneDNN should do the products. On AMD processors, torch's default library makes no use of AVX-512."""
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in {"AVX2", "AVX512"}
        and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())  # noqa: SLF001
    )


def over_windows(layer: Layer, kernel: int, stride: int) -> Layer:
    """Apply a layer to each ``kernel`` rows, laid end to end."""
    return lambda rows: layer(rows.flatten().unfold(0, kernel * rows.shape[1], stride * rows.shape[1]))


class Layers:
    """Makes layers from float32 weights on ``device``. Products are made in ``dtype``; all else stays float32."""

    packs = False
    """Whether a pack may hold several waveforms. The order of torch's sums would follow the pack's size."""
    is_compiled = False
    """Whether our kernels for the CPU do the work."""

    def __init__(self, device: torch.device, precision: str, cores: Cores = ONE_CORE) -> None:
        self.device, self.cores = device, cores
        self.precision = "bfloat16" if precision == "bfloat16" else "float32"
        """The nearest to the one asked for that these layers have."""
        self.dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32

    def finer(self) -> "Layers":
        """Layers of a higher precision, for the few cheap products whose errors matter most, such as the first."""
        return self

    def in_tiles(
        self, function: Callable[..., Tensor], *inputs: Tensor, tile: int = TILE_FRAMES, window: int = 1, hop: int = 1
    ) -> Tensor:
        """Apply a function that makes one row from each ``window`` rows of its inputs, ``hop`` apart, in tiles.

        A tile's intermediate values stay in cache, and spare cores take some of the tiles.
        """

        def apply(place: tuple[int, int, int]) -> Tensor:
            first, rows, spare = place
            parts = [each[first * hop : (first + rows - 1) * hop + window] for each in inputs]
            if spare:
                parts = [functional.pad(part, (0, 0, 0, spare * hop)) for part in parts]
            return function(*parts)[:rows]

        count = (len(inputs[0]) - window) // hop + 1
        if self.is_compiled and window == 1:  # Each row's result is then the same in any tile.
            tile = min(tile, max(_LEAST_SHARED_TILE, -(-count // (1 + self.cores.spare))))
        outputs = self.cores.map(apply, self.tiles(count, tile))
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0].contiguous()

    def tiles(self, count: int, tile: int) -> Iterator[tuple[int, int, int]]:
        """Each tile's first row, its rows, and the rows that pad it.

        The last is padded to one of a few lengths, because oneDNN compiles and keeps megabytes of code for each shape.
        """
        tile *= 1 if self.device.type == "cpu" else _GPU_TILE_FACTOR
        for first in range(0, count, tile):
            rows = min(tile, count - first)
            yield first, rows, -rows % (tile // _TILE_LENGTHS)

    def linear(
        self,
        weight: Tensor,
        bias: Tensor | None,
        *,
        gelu: bool = False,
        exact: bool = False,
        rounded: bool = False,  # noqa: ARG002
    ) -> Layer:
        """``rows @ weight.T + bias``, then GELU if asked.

        An ``exact`` product is made in float32. A result that is ``rounded``, or has been through GELU, is only
        multiplied again, so nothing is lost by keeping it in ``dtype``.
        """
        dtype = torch.float32 if exact else self.dtype
        weight, bias = weight.to(dtype).contiguous(), None if bias is None else bias.to(dtype)
        # With AVX2 alone, oneDNN's linear layers take up to 1.7 times as long as the default library's.
        if not has_onednn(weight.device, dtype) or torch.backends.cpu.get_cpu_capability() == "AVX2":
            activation = functional.gelu if gelu else torch.nn.Identity()
            return lambda rows: activation(functional.linear(rows.to(dtype), weight, bias))
        # The operators that torch.compile emits for frozen models: weights packed once, and GELU fused.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, TILE_FRAMES)  # noqa: SLF001
        product = torch.ops.mkldnn._linear_pointwise.default  # noqa: SLF001
        return lambda rows: product(rows.to(dtype).contiguous(), packed, bias, "gelu" if gelu else "none", [], "none")

    def convolution(self, filters: Tensor, bias: Tensor | None, stride: int, *, gelu: bool) -> Layer:
        """A convolution over time that pads nothing. ``filters`` is (outputs, taps, channels)."""
        return over_windows(self.linear(filters.flatten(1), bias, gelu=gelu), filters.shape[1], stride)

    def first_layer(self, pack: Pack) -> Layer:
        """The exact product of each waveform's windows with its own filters, then GELU."""
        [(filters, bias)] = pack.first_layers
        return self.linear(filters.to(self.device), bias.to(self.device), gelu=True, exact=True)

    def layer_norm(self, weight: Tensor, bias: Tensor, eps: float, *, gelu: bool = False) -> Layer:
        """The normalisation of each row, then GELU if asked."""
        normalise = partial(functional.layer_norm, normalized_shape=weight.shape, weight=weight, bias=bias, eps=eps)
        activation = functional.gelu if gelu else torch.nn.Identity()
        return lambda rows: activation(normalise(rows.float()))

    def grouped_convolution(self, filters: Tensor, bias: Tensor) -> Layer:
        """A convolution over time that keeps the width and pads nothing, then GELU, as float32."""
        width, group_width, kernel = filters.shape
        filters, groups = filters[:, :, None].contiguous(memory_format=torch.channels_last), width // group_width
        if has_onednn(filters.device, filters.dtype):
            geometry = [0, 0], [1, 1], [1, 1], groups  # Padding, stride and dilation come first.
            typical = [1, width, 1, TILE_FRAMES + kernel - 1]
            packed = torch.ops.mkldnn._reorder_convolution_weight(filters, *geometry, typical)  # noqa: SLF001
            fused = torch.ops.mkldnn._convolution_pointwise.default  # noqa: SLF001

            def convolve(image: Tensor) -> Tensor:
                return fused(image, packed, bias, *geometry, "gelu", [], "none")  # type: ignore[no-any-return]
        else:

            def convolve(image: Tensor) -> Tensor:
                return functional.gelu(functional.conv2d(image, filters, bias, groups=groups))

        # Rows of frames already are a channels-last image of height one.
        return lambda rows: convolve(rows[None, None].permute(0, 3, 1, 2))[0, :, 0].T

    def attend(self, inputs: Tensor, heads: int, pack: Pack, bias: GatedBias | None) -> Tensor:
        """Attention within each waveform. A row of ``inputs`` holds a frame's queries, keys and values."""
        [count] = pack.lengths
        queries, keys, values = inputs.view(1, count, 3, heads, -1).permute(2, 0, 3, 1, 4)
        if bias is None:
            mixed = functional.scaled_dot_product_attention(queries, keys, values)
        else:
            gates = bias.gates(heads)[:, :, None]
            backwards = bias.distances.unfold(1, count, 1)  # A view, whose row i is the i-th query's from the end.
            parts = []
            for start in range(0, count, BIASED_QUERIES):
                stop = min(start + BIASED_QUERIES, count)
                mask = backwards[:, count - stop : count - start].flip(1).mul_(gates[:, start:stop])
                mask = mask[None].to(keys.dtype).contiguous()
                parts.append(functional.scaled_dot_product_attention(queries[:, :, start:stop], keys, values, mask))
            mixed = torch.cat(parts, dim=2)
        return mixed[0].transpose(0, 1).flatten(1)
