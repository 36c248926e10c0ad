"""The layers of an encoder as our Triton kernels compute them, on any number of waveforms at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from kmassets.frontends.encoder import kernels
from kmassets.frontends.encoder.layers import GatedBias, Layer, Layers
from kmassets.frontends.encoder.pack import Pack

_TYPES = {"float32": torch.float32, "16bit": torch.float16, "bfloat16": torch.bfloat16}
# By the bytes of a factor. All fit the 99 kB of shared memory that the smallest GPUs from Ampere on give a block.
PRODUCT_TILES = {
    2: {"tile_rows": 128, "tile_columns": 128, "tile_depth": 64, "num_warps": 8, "num_stages": 3},
    4: {"tile_rows": 128, "tile_columns": 64, "tile_depth": 32, "num_warps": 4, "num_stages": 3},
}
ATTENTION_TILES = {
    2: {"tile_queries": 64, "tile_keys": 64, "num_warps": 4, "num_stages": 2},
    4: {"tile_queries": 64, "tile_keys": 32, "num_warps": 4, "num_stages": 1},
}
_NORMALISED_VALUES = 2048
_OPTIONS = {"enable_fp_fusion": True}  # Triton's default differs between its versions.


def _tile(size: int) -> int:
    """The least side of a tile that covers ``size``: a power of two, and enough for the tensor cores."""
    return max(16, 1 << (size - 1).bit_length())


def _require_shape(tensor: Tensor, *shape: int) -> None:
    """Refuse weights of the wrong shape, past whose end a kernel would read."""
    if tensor.shape != shape:
        raise ValueError(f"a tensor of shape {tuple(tensor.shape)} should have shape {shape}")


def _multiply(
    rows: Tensor,
    matrices: Tensor,
    biases: Tensor,
    out: Tensor,
    *,
    gelu: bool,
    parts: tuple[Tensor, int] | None = None,
) -> Tensor:
    """Fill ``out``. ``parts`` has the bounds of the rows that take each matrix, and the most that take any."""
    (count, depth), (bounds, most), width = rows.shape, parts or (None, rows.shape[0]), out.shape[1]
    _require_shape(matrices, len(biases), width, depth)
    tiles = PRODUCT_TILES[matrices.itemsize].copy()
    tiles["tile_columns"] = min(tiles["tile_columns"], _tile(width))
    tiles["tile_depth"] = min(tiles["tile_depth"], _tile(depth))
    grid = -(-most // tiles["tile_rows"]) * -(-width // tiles["tile_columns"]), len(biases)
    rows, ragged = rows.to(matrices.dtype), depth % tiles["tile_depth"] > 0
    arguments = rows, matrices, biases, out, bounds, count, rows.stride(0), depth, width, gelu, ragged
    kernels.product[grid](*arguments, **tiles, **_OPTIONS)
    return out


class PackedLayers(Layers):
    """Makes layers from our Triton kernels. Factors are rounded to ``dtype``, and all else is float32."""

    packs = True

    def __init__(self, device: torch.device, precision: str) -> None:
        super().__init__(device, precision)
        self.precision = "16bit" if precision == "8bit" else precision
        self.dtype = _TYPES[self.precision]

    def in_tiles(self, function: Callable[..., Tensor], *inputs: Tensor, **_: int) -> Tensor:
        """Apply the function to all rows at once, since the kernels make their own tiles."""
        return function(*inputs)

    def _empty(self, count: int, width: int, *, rounded: bool) -> Tensor:
        return torch.empty(count, width, dtype=self.dtype if rounded else torch.float32, device=self.device)

    def linear(
        self, weight: Tensor, bias: Tensor | None, *, gelu: bool = False, exact: bool = False, rounded: bool = False
    ) -> Layer:
        """As in ``Layers``."""
        width, matrices = len(weight), weight.to(torch.float32 if exact else self.dtype).contiguous()[None]
        biases = weight.new_zeros(1, width) if bias is None else bias.contiguous().view(1, width)
        return lambda rows: _multiply(
            rows, matrices, biases, self._empty(len(rows), width, rounded=rounded or gelu), gelu=gelu
        )

    def first_layer(self, pack: Pack) -> Layer:
        """As in ``Layers``."""
        filters, biases = (
            torch.stack(each).to(self.device, non_blocking=True) for each in zip(*pack.first_layers, strict=True)
        )
        parts, width = (pack.first_bounds, pack.most_first_rows), biases.shape[1]
        return lambda rows: _multiply(
            rows, filters, biases, self._empty(len(rows), width, rounded=True), gelu=True, parts=parts
        )

    def layer_norm(self, weight: Tensor, bias: Tensor, eps: float, *, gelu: bool = False) -> Layer:
        """As in ``Layers``."""
        width, weight, bias = len(weight), weight.contiguous(), bias.contiguous()
        _require_shape(bias, width)
        tile_rows = max(1, _NORMALISED_VALUES // _tile(width))

        def normalise(rows: Tensor) -> Tensor:
            count = len(rows)
            _require_shape(rows, count, width)
            out = self._empty(count, width, rounded=gelu)
            arguments = rows, weight, bias, out, count, width, eps, gelu, tile_rows, _tile(width)
            kernels.layer_norm[(-(-count // tile_rows),)](*arguments, **_OPTIONS)
            return out

        return normalise

    def grouped_convolution(self, filters: Tensor, bias: Tensor) -> Layer:
        """As in ``Layers``. With the groups' columns laid one after another, windows are rows of a plain product."""
        width, size, kernel = filters.shape
        groups = width // size
        matrices = filters.transpose(1, 2).reshape(groups, size, kernel * size).to(self.dtype).contiguous()
        biases, numbers = bias.contiguous().view(groups, size), torch.arange(groups + 1, device=self.device)

        def convolve(rows: Tensor) -> Tensor:
            count = len(rows)
            grouped = torch.empty(groups, count, size, dtype=self.dtype, device=self.device)
            windows = grouped.copy_(rows.view(count, groups, size).transpose(0, 1)).flatten()
            windows, out = windows.unfold(0, kernel * size, size), self._empty(groups * count, size, rounded=False)
            _multiply(windows, matrices, biases, out, gelu=True, parts=(numbers * count, count))
            return out.view(groups, count, size)[:, : count - kernel + 1].transpose(0, 1).flatten(1)

        return convolve

    def attend(self, inputs: Tensor, heads: int, pack: Pack, bias: GatedBias | None) -> Tensor:
        """As in ``Layers``."""
        count, size, longest = len(inputs), inputs.shape[1] // (3 * heads), max(pack.lengths)
        _require_shape(inputs, count, 3 * heads * size)
        if bias is not None:
            shapes = (heads, 2 * longest - 1), (count, heads * size), (2, size), (2,), (heads,)
            for tensor, shape in zip(bias, shapes, strict=True):
                _require_shape(tensor, *shape)
        out, tiles = self._empty(count, heads * size, rounded=True), ATTENTION_TILES[inputs.itemsize]
        grid = -(-longest // tiles["tile_queries"]), heads, len(pack.lengths)
        arguments = inputs, out, pack.bounds, *(bias or [None] * 5), longest, size**-0.5, heads, size
        kernels.attend[grid](*arguments, tile_size=_tile(size), **tiles, **_OPTIONS)
        return out
