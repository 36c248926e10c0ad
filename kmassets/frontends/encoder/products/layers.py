"""The layers of an encoder as our kernels compute them. A row's result does not depend on the rows around it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kmassets.compiled.processor import HAS_VNNI, HAS_WORD_PRODUCTS, LANES
from kmassets.frontends.encoder.cores import ONE_CORE, Cores
from kmassets.frontends.encoder.layers import GatedBias, Layer, Layers
from kmassets.frontends.encoder.pack import Pack
from kmassets.frontends.encoder.products.heads import attend, prove_attention
from kmassets.frontends.encoder.products.product import Product, Rounding, prove
from kmassets.frontends.encoder.products.rounding import MOST_COLUMNS

_CPU = torch.device("cpu")


def nearest_precision(precision: str) -> str | None:
    """The precision in which this processor does that one's work best, or None if torch does it better."""
    if precision == "bfloat16" or not HAS_WORD_PRODUCTS or LANES < 8:
        return None
    # Without VNNI, products of whole bytes overflow the 16 bits that they are summed in.
    return "16bit" if precision == "8bit" and not HAS_VNNI else precision


class CompiledLayers(Layers):
    """Makes layers from our CPU kernels. Factors are rounded to ``precision``, but for the first convolution's."""

    is_compiled = True

    def __init__(self, precision: str, cores: Cores = ONE_CORE) -> None:
        super().__init__(_CPU, "float32", cores)
        self.precision = precision
        for each in {"float32", precision}:
            prove(each)
        prove_attention(precision)

    def finer(self) -> Layers:
        """As in ``Layers``."""
        return CompiledLayers("16bit", self.cores) if self.precision == "8bit" else self

    def tiles(self, count: int, tile: int) -> Iterator[tuple[int, int, int]]:
        """Tiles of about equal length, none padded."""
        length = -(-count // -(-count // tile))
        return ((first, min(length, count - first), 0) for first in range(0, count, length))

    def linear(
        self,
        weight: Tensor,
        bias: Tensor | None,
        *,
        gelu: bool = False,
        exact: bool = False,
        rounded: bool = False,  # noqa: ARG002
    ) -> Layer:
        """As in ``Layers``."""
        rounding = Rounding("float32" if exact else self.precision, weight.shape[1])
        product = Product(rounding, weight, bias)
        return lambda rows: product(rounding(rows), gelu=gelu)

    def convolution(self, filters: Tensor, bias: Tensor | None, stride: int, *, gelu: bool) -> Layer:
        """As in ``Layers``. Each row is rounded once, for all the windows that hold it."""
        _, kernel, channels = filters.shape
        rounding = Rounding(self.precision, channels)
        if (kernel, stride) == (3, 2):
            return _WinogradConvolution(rounding, filters, bias, gelu=gelu)
        product = Product(rounding, filters.flatten(1), bias)
        return lambda rows: product(_windows(rounding(rows), kernel, stride), gelu=gelu)

    def grouped_convolution(self, filters: Tensor, bias: Tensor) -> Layer:
        """As in ``Layers``. Each frame starts a segment of a few frames of one group, which windows share."""
        width, size, kernel = filters.shape
        frames = max(
            count
            for count in range(1, kernel + 1)
            if kernel % count == 0 and (count == 1 or count * size <= MOST_COLUMNS)
        )
        rounding = Rounding(self.precision, frames * size)
        if rounding.segments > 1:
            return super().grouped_convolution(filters, bias)
        groups = zip(filters.transpose(1, 2).flatten(1).split(size), bias.view(width).split(size), strict=True)
        products = [Product(rounding, *group) for group in groups]

        def convolve(rows: Tensor) -> Tensor:
            results = []
            for product, own in zip(products, rows.view(len(rows), width).split(size, dim=1), strict=True):
                codes = rounding(own.contiguous().view(-1).unfold(0, frames * size, size))
                results.append(product(_windows(codes, kernel - frames + 1, 1)[:, ::frames], gelu=True))
            return torch.cat(results, dim=1)

        return convolve

    def attend(self, inputs: Tensor, heads: int, pack: Pack, bias: GatedBias | None) -> Tensor:  # noqa: ARG002
        """As in ``Layers``."""
        queries, keys, values = inputs.view(len(inputs), 3, heads, -1).unbind(1)
        return attend(queries, keys, values, self.precision, self.cores, bias)


def _windows(codes: Tensor, kernel: int, stride: int) -> Tensor:
    """A view whose rows each hold the segments of ``kernel`` rows."""
    segments = codes.shape[1]
    return codes.flatten(0, 1).unfold(0, kernel * segments, stride * segments).transpose(1, 2)


class _WinogradConvolution:
    """A convolution of three taps and a stride of two, with five products for two results in place of six.

    With taps a, b, c and rows r0 to r4, both results share (a + c) r2. The first adds a (r0 - r2) + b r1, and the
    second c (r4 - r2) + b r3.
    """

    def __init__(self, rounding: Rounding, filters: Tensor, bias: Tensor | None, *, gelu: bool) -> None:
        first, middle, last = filters.unbind(1)
        self._round, self._gelu = rounding, gelu
        self._shared = Product(rounding, first + last, bias)
        self._own = [Product(rounding, torch.cat([outer, middle], dim=1)) for outer in (first, last)]

    def __call__(self, rows: Tensor) -> Tensor:
        count = (len(rows) - 1) // 2
        centres = rows[2 : 2 * count + 1 : 4]
        shared, out = self._shared(self._round(centres)), self._shared.empty(count)
        for parity, product in enumerate(self._own):
            own = out[parity::2]
            size, codes = len(own), self._round.empty(len(own), 2)
            self._round(rows[4 * parity :: 4][:size], minus=centres[:size], out=codes[:, 0])
            self._round(rows[1 + 2 * parity :: 4][:size], out=codes[:, 1])
            product(codes.flatten(1, 2), gelu=self._gelu, start=shared, out=own)
        return out
