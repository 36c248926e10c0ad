"""Linear maps, convolutions and normalisations of (frames, channels) tensors, built from a checkpoint's weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]

TILE_FRAMES = 256
_TILE_LENGTHS = 8
_GPU_TILE_FACTOR = 32


def in_tiles(
    function: Callable[..., Tensor], *inputs: Tensor, tile: int = TILE_FRAMES, window: int = 1, hop: int = 1
) -> Tensor:
    """Apply a function that makes one row from each ``window`` rows of its inputs, ``hop`` apart, a tile at a time.

    A tile's intermediate values stay in cache. The last tile is padded to one of a few lengths, because oneDNN
    compiles and keeps megabytes of code for each shape that it meets.
    """
    tile *= 1 if inputs[0].device.type == "cpu" else _GPU_TILE_FACTOR
    count, outputs = (len(inputs[0]) - window) // hop + 1, []
    for first in range(0, count, tile):
        rows = min(tile, count - first)
        parts = [each[first * hop : (first + rows - 1) * hop + window] for each in inputs]
        if spare := -rows % (tile // _TILE_LENGTHS):
            parts = [functional.pad(part, (0, 0, 0, spare * hop)) for part in parts]
        outputs.append(function(*parts)[:rows])
    return torch.cat(outputs)


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether oneDNN should do the products. On AMD processors, torch's default library makes no use of AVX-512."""
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in {"AVX2", "AVX512"}
        and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())  # noqa: SLF001
    )


def linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype, *, gelu: bool = False) -> Layer:
    """``rows @ weight.T + bias`` in ``dtype``, then GELU if asked."""
    weight, bias = weight.to(dtype).contiguous(), None if bias is None else bias.to(dtype)
    # With AVX2 alone, oneDNN's linear layers take up to 1.7 times as long as the default library's.
    if not has_onednn(weight.device, dtype) or torch.backends.cpu.get_cpu_capability() == "AVX2":
        activation = functional.gelu if gelu else torch.nn.Identity()
        return lambda rows: activation(functional.linear(rows.to(dtype), weight, bias))
    # The operators that torch.compile emits for frozen models: weights packed once, and GELU fused.
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, TILE_FRAMES)  # noqa: SLF001
    product = torch.ops.mkldnn._linear_pointwise.default  # noqa: SLF001
    return lambda rows: product(rows.to(dtype).contiguous(), packed, bias, "gelu" if gelu else "none", [], "none")


def grouped_convolution(filters: Tensor, bias: Tensor) -> Layer:
    """A float32 convolution over time that keeps the width and pads nothing, then GELU."""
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


@dataclass(frozen=True)
class Weights:
    """The tensors whose names start with ``prefix``. Products are made in ``dtype``; all else stays float32."""

    tensors: Mapping[str, Tensor]
    device: torch.device
    dtype: torch.dtype
    prefix: str = ""

    def under(self, name: str) -> "Weights":
        """The weights of a part."""
        return Weights(self.tensors, self.device, self.dtype, f"{self.prefix}{name}.")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.prefix + name].to(self.device, torch.float32, copy=True)

    def get(self, name: str) -> Tensor | None:
        """A tensor that only some models have."""
        return self[name] if name in self else None  # noqa: SIM401

    def linear(self, name: str, *, gelu: bool = False) -> Layer:
        """The linear layer of this name."""
        return linear(self[f"{name}.weight"], self[f"{name}.bias"], self.dtype, gelu=gelu)

    def layer_norm(self, name: str, eps: float) -> Layer:
        """The layer normalisation of this name."""
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        normalise = partial(functional.layer_norm, normalized_shape=weight.shape, weight=weight, bias=bias, eps=eps)
        return lambda rows: normalise(rows.float())
