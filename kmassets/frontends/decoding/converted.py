"""A recording as a Kaldi pipe would have given it: mixed to one channel, or at another rate."""

import numpy as np

from kmassets.core.locators import Conversion
from kmassets.frontends.decoding.recording import Blocks, Facts, Recording


class ConvertedRecording:
    """Wraps a recording, and states the new rate. Its blocks keep the file's rate, and their reader resamples them."""

    def __init__(self, recording: Recording, conversion: Conversion) -> None:
        self._recording, self.close, self.is_bounded = recording, recording.close, recording.is_bounded
        self.sample_rate = conversion.rate or recording.sample_rate
        self.channels = 1 if conversion.mixed else recording.channels
        self._is_resampled = self.sample_rate != recording.sample_rate
        self.can_seek = recording.can_seek and not self._is_resampled

    def check(self) -> Facts:
        """Check the file, and give its length at the new rate."""
        facts, is_same = self._recording.check(), self.channels == self._recording.channels and not self._is_resampled
        samples = int(facts.samples * self.sample_rate / max(1, self._recording.sample_rate) + 0.5)
        return Facts(samples, facts.revised, facts.plain and is_same)

    def blocks(self, start: int, stop: int | None, size: int) -> Blocks:
        """Yield the file's blocks at its own rate, mixed to one channel if the pipe mixes them."""
        own = self._recording
        size = max(
            1, size * self.channels // own.channels * min(own.sample_rate, self.sample_rate) // self.sample_rate
        )
        for samples, rate in own.blocks(start, None if self._is_resampled else stop, size):
            with np.errstate(all="ignore"):  # Values that are not finite are reported later.
                mixed = samples if self.channels > 1 else np.asarray(sum(samples.T) / samples.shape[1])[:, None]
            yield mixed, rate
