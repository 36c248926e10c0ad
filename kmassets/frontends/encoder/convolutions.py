"""The convolutions that turn a waveform into frames, as matrix products over short stretches of time."""

import torch
from torch import Tensor

from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.layers import Layer, over_windows
from kmassets.frontends.encoder.pack import Pack, Waveform
from kmassets.frontends.encoder.weights import Weights

_EPS = 1e-5  # These normalisations ignore the configuration's.
_TILE_FRAMES = 64  # The first layer has 64 rows for each.


class Convolutions:
    """Turns samples into a tensor of (frames, channels)."""

    def __init__(self, weights: Weights, architecture: Architecture) -> None:
        self._architecture, self._layers = architecture, weights.layers
        first, *rest = (weights.under(str(index)) for index in range(len(architecture.kernels)))
        rest[-2:] = map(Weights.finer, rest[-2:])  # They have the fewest rows.
        self._rest = [self._layer(*each) for each in zip(rest, architecture.strides[1:], strict=True)]
        self._first: Layer | None = None
        if architecture.normalises_over_time:
            self._filters = first["conv.weight"].cpu().squeeze(1).double()
            self._gain, self._offset = first["layer_norm.weight"].cpu(), first["layer_norm.bias"].cpu()
        else:
            self._first = self._layer(
                first, architecture.strides[0], exact=True
            )  # Fewer bits would round the samples.

    def _layer(self, weights: Weights, stride: int, *, exact: bool = False) -> Layer:
        """A convolution with its normalisation and GELU."""
        filters, bias = weights["conv.weight"].transpose(1, 2), weights.get("conv.bias")
        if self._architecture.normalises_over_time:
            return weights.layers.convolution(filters, bias, stride, gelu=True)
        if exact:
            convolve = over_windows(
                weights.layers.linear(filters.flatten(1), bias, exact=True), filters.shape[1], stride
            )
        else:
            convolve = weights.layers.convolution(filters, bias, stride, gelu=False)
        normalise = weights.layer_norm("layer_norm", _EPS, gelu=True)
        return lambda rows: normalise(convolve(rows))

    def prepare(self, samples: Tensor) -> Waveform:
        """Fold a normalisation over time into the first layer, so that its whole output never has to exist.

        The filters are linear: the mean and variance of their outputs follow from the moments of their windows.
        """
        if self._first:
            return Waveform(samples, None)
        windows = samples.unfold(0, self._architecture.kernels[0], self._architecture.strides[0]).double()
        mean = windows.mean(0)
        windows -= mean
        variance = (self._filters @ (windows.T @ windows / len(windows)) * self._filters).sum(1)
        filters = self._filters * (self._gain / torch.sqrt(variance + _EPS))[:, None]
        return Waveform(samples, (filters.float(), (self._offset - filters @ mean).float()))

    def __call__(self, pack: Pack) -> Tensor:
        """The frames of each waveform in turn."""
        shape = self._architecture
        first = self._first or over_windows(self._layers.first_layer(pack), shape.kernels[0], shape.strides[0])

        def convolve(rows: Tensor) -> Tensor:
            for layer in first, *self._rest:
                rows = layer(rows)
            return rows

        samples = pack.samples[:, None]
        rows = self._layers.in_tiles(convolve, samples, tile=_TILE_FRAMES, window=shape.window, hop=shape.hop)
        return rows.index_select(0, pack.frames)
