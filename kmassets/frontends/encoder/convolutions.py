"""The convolutions that turn a waveform into frames, as matrix products over short stretches of time."""

import torch
from torch import Tensor
from torch.nn import functional

from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.layers import Layer, Weights, in_tiles, linear

_EPS = 1e-5  # These normalisations ignore the configuration's.
_TILE_FRAMES = 32  # The first layer has 64 rows for each.


class Convolutions:
    """Waveform (samples,) to (frames, channels)."""

    def __init__(self, weights: Weights, architecture: Architecture) -> None:
        self._architecture = architecture
        first, *rest = (weights.under(str(index)) for index in range(len(architecture.kernels)))
        self._rest = [self._layer(layer, weights.dtype) for layer in rest]
        self._first: Layer | None = None
        if architecture.normalises_over_time:
            self._filters = first["conv.weight"].squeeze(1).double()
            self._gain, self._offset = first["layer_norm.weight"], first["layer_norm.bias"]
        else:
            self._first = self._layer(first, torch.float32)  # bfloat16 would keep only 8 bits of each sample.

    def _layer(self, weights: Weights, dtype: torch.dtype) -> Layer:
        """A convolution with its normalisation and GELU, as a function of rows that each hold one window."""
        matrix = weights["conv.weight"].transpose(1, 2).flatten(1)
        bias = weights.get("conv.bias")
        if self._architecture.normalises_over_time:
            return linear(matrix, bias, dtype, gelu=True)
        product, normalise = linear(matrix, bias, dtype), weights.layer_norm("layer_norm", _EPS)
        return lambda windows: functional.gelu(normalise(product(windows)))

    def _first_normalised_over(self, waveform: Tensor) -> Layer:
        """The first layer with its normalisation folded in, so that its whole output never has to exist.

        The filters are linear: the mean and variance of their outputs follow from the moments of their windows.
        """
        windows = waveform.unfold(0, self._architecture.kernels[0], self._architecture.strides[0]).double()
        mean = windows.mean(0)
        windows -= mean
        variance = (self._filters @ (windows.T @ windows / len(windows)) * self._filters).sum(1)
        filters = self._filters * (self._gain / torch.sqrt(variance + _EPS))[:, None]
        return linear(filters, self._offset - filters @ mean, torch.float32, gelu=True)

    def __call__(self, waveform: Tensor) -> Tensor:
        """The waveform must hold at least one window."""
        shape = self._architecture
        layers = [self._first or self._first_normalised_over(waveform), *self._rest]

        def convolve(rows: Tensor) -> Tensor:
            for layer, kernel, stride in zip(layers, shape.kernels, shape.strides, strict=True):
                rows = layer(rows.flatten().unfold(0, kernel * rows.shape[1], stride * rows.shape[1]))
            return rows

        return in_tiles(convolve, waveform[:, None], tile=_TILE_FRAMES, window=shape.window, hop=shape.hop)
