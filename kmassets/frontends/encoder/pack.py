"""Several utterances laid end to end, so that they can be encoded together without padding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from kmassets.frontends.encoder.architecture import Architecture


class Waveform(NamedTuple):
    """An utterance, or a chunk of one, in the host's memory. It holds at least one window."""

    samples: Tensor
    first_layer: tuple[Tensor, Tensor] | None
    """A Base model's first filters and their biases, with this waveform's normalisation folded in."""


class Pack:
    """The samples of some waveforms on a device, and where each waveform's rows lie on the way to its frames."""

    def __init__(self, waveforms: Sequence[Waveform], shape: Architecture, device: torch.device) -> None:
        def upload(values: ArrayLike) -> Tensor:
            return torch.from_numpy(np.asarray(values, np.int64)).to(device, non_blocking=True)

        sizes = np.array([len(waveform.samples) for waveform in waveforms])
        # Each starts on a multiple of the hop, so that every convolution's windows fall as they would alone.
        starts = np.cumsum([0, *(sizes + -sizes % shape.hop)])
        self.samples = torch.zeros(starts[-2] + sizes[-1], device=device)
        for start, waveform in zip(starts.tolist(), waveforms, strict=False):
            self.samples[start : start + len(waveform.samples)].copy_(waveform.samples, non_blocking=True)
        self.first_layers = [waveform.first_layer for waveform in waveforms if waveform.first_layer]
        self.first_bounds = upload(starts // shape.strides[0])
        """Where each waveform's rows start in the first convolution's output, and where the last one's end."""
        self.most_first_rows = int(np.diff(starts).max()) // shape.strides[0]

        self.lengths: list[int] = ((sizes - shape.window) // shape.hop + 1).tolist()
        """The frames of each waveform."""
        bounds, owners = np.cumsum([0, *self.lengths]), np.repeat(np.arange(len(sizes)), self.lengths)
        self.bounds, self._owners = upload(bounds), upload(owners)
        self.frames = upload(np.arange(len(owners)) + (starts // shape.hop - bounds)[owners])
        """The rows of the convolutions' output that are frames. The others straddle two waveforms."""

    def spread(self, gap: int) -> Tensor:
        """The row of each frame, if ``gap`` rows are left between waveforms."""
        return torch.arange(len(self._owners), device=self._owners.device).add_(self._owners, alpha=gap)
