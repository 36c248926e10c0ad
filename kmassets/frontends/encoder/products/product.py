"""The kernels' work as operations on tensors, whose shapes are checked here."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kmassets.compiled.processor import LANES
from kmassets.compiled.proof import require_right, trial_rows
from kmassets.compiled.tile import PANEL
from kmassets.core.arrays import Matrix
from kmassets.frontends.encoder.products.multiply import multiply
from kmassets.frontends.encoder.products.rounding import MOST_COLUMNS, ROTATED, STEP, round_rows

_ELEMENTS: dict[str, Matrix] = {
    "float32": np.empty(0, np.float32),
    "16bit": np.empty(0, np.int16),
    "8bit": np.empty(0, np.int8),
}
_SPARE_WORDS = 16  # For the scale. They also keep neighbouring rows from sharing a set of the cache.


def _place(tensor: Tensor) -> Any:
    """The address of 32-bit values whose last axis is contiguous, and the other axes' strides in bytes."""
    return tensor.data_ptr(), *(4 * stride for stride in tensor.stride()[:-1])


def whole_vectors(columns: int) -> int:
    """The least number of columns from this one on that fills whole vectors."""
    return columns + -columns % LANES


class Rounding:
    """Makes the codes of rows of ``columns`` floats, as an int32 tensor (rows, segments, words and a scale)."""

    def __init__(self, precision: str, columns: int) -> None:
        self.element, self.columns = _ELEMENTS[precision], columns
        least = -(-columns // MOST_COLUMNS)
        self.segments = next(count for count in range(least, columns + 1) if columns % count == 0)
        width, size = columns // self.segments, self.element.itemsize
        self._padded = width + -width % {4: 1, 2: STEP, 1: ROTATED}[size]
        self.words = self._padded * size // 4

    def empty(self, *shape: int) -> Tensor:
        """Room for the codes of so many rows."""
        return torch.empty(*shape, self.segments, whole_vectors(self.words) + _SPARE_WORDS, dtype=torch.int32)

    def __call__(self, rows: Tensor, minus: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        """The codes of ``rows``, less ``minus``, which must be laid out alike. ``out`` is part of ``empty``'s."""
        if rows.shape[1:] != (self.columns,):
            raise ValueError(f"rows of shape {tuple(rows.shape)} should have {self.columns} columns")
        if rows.dtype != torch.float32 or rows.stride(1) != 1:
            rows = rows.float().contiguous()
        count, width = len(rows), self.columns // self.segments
        out = self.empty(count) if out is None else out
        source, other = (rows.data_ptr(), 4 * rows.stride(0), 4 * width), 0 if minus is None else minus.data_ptr()
        round_rows(self.element, source, other, _place(out), (count, self.segments, width), self._padded)
        return out


class Product:
    """Weights (outputs, taps * columns), rounded and packed. A row that they multiply is ``taps`` rows' codes."""

    def __init__(self, rounding: Rounding, weight: Tensor, bias: Tensor | None = None) -> None:
        self._element, self._words, self.width = rounding.element, rounding.words, len(weight)
        words = self._words
        codes = rounding(weight.reshape(-1, rounding.columns)).view(self.width, -1, rounding.empty(0).shape[-1])
        if self._element.itemsize == 1:
            signed = codes[..., :words].view(torch.int8).bitwise_xor_(-128)
            codes[..., words + 1] = -128 * signed.sum(-1, dtype=torch.int32)  # Takes back what raised the rows' bytes.
        codes = codes[..., : words + 2 * (self._element.itemsize < 4)]
        if spare := -self.width % PANEL:
            codes = functional.pad(codes, (0, 0, 0, 0, 0, spare))
        self.panels = codes.unflatten(0, (-1, PANEL)).permute(0, 2, 3, 1).contiguous()
        """(panels, segments, lines, PANEL)"""
        self._bias = torch.zeros(whole_vectors(self.width))
        if bias is not None:
            self._bias[: self.width] = bias.view(self.width)

    def empty(self, count: int) -> Tensor:
        """Room for so many rows of results, with the spare columns that the kernel writes."""
        return torch.empty(count, len(self._bias))[:, : self.width]

    def __call__(
        self, codes: Tensor, *, gelu: bool = False, start: Tensor | None = None, out: Tensor | None = None
    ) -> Tensor:
        """The bias, or else ``start``, plus the product. ``start`` and ``out`` are rows of ``empty``'s."""
        count, segments, _ = codes.shape
        if segments != self.panels.shape[1]:
            raise ValueError(f"{segments} segments do not fit weights that have {self.panels.shape[1]}")
        out = self.empty(count) if out is None else out
        if count:
            panels = self.panels.data_ptr(), 4 * PANEL * self.panels.shape[2]
            before = (self._bias.data_ptr(), 0) if start is None else _place(start)
            shape = count, segments, self._words, len(self._bias)
            multiply(self._element, _place(codes), panels, before, _place(out), shape, gelu)
        return out


@cache
def prove(precision: str) -> None:
    """Check the kernels on a small case, with several segments, tiles and panels, before their first use."""
    rows, weight = torch.from_numpy(trial_rows(7 + PANEL + 3, MOST_COLUMNS + 6, np.float32) / 4000).split(
        [7, PANEL + 3]
    )
    rounding = Rounding(precision, rows.shape[1])
    found = Product(rounding, weight, weight[:, 0].clone())(rounding(rows), gelu=True)
    expected = functional.gelu(rows.double() @ weight.double().T + weight[:, 0])
    tolerance = {"float32": 1e-5, "16bit": 1e-3, "8bit": 2e-2}[precision]
    require_right(f"an encoder's products in {precision}", (bool(((found - expected).abs() < tolerance).all()), True))
