"""Runs the kernels over a stream of samples, so that any blocks give the frames of the whole recording."""

import hashlib
from collections.abc import Generator, Iterable, Iterator, Sequence

import numpy as np

from kmassets.core.arrays import Float32s
from kmassets.core.corpus import Utterance
from kmassets.frontends.audio import BLOCK_SAMPLES, DECODING_BYTES, open_audio
from kmassets.frontends.filterbank import kernels, proofs, tables
from kmassets.frontends.filterbank.design import Design
from kmassets.frontends.filterbank.resampling import TABLES_BYTES

_BLOCK_VALUES = 2**20
_PCM_STEPS = 2**15


class FilterBank:
    """Log mel energies or cepstra. A *frame* is one window's values; a *row* of the output may stack several."""

    precision = "float32"
    quicker: Sequence[str] = ()

    def __init__(self, design: Design, *, threads: int = 1, block_samples: int = BLOCK_SAMPLES) -> None:
        self.dim = len(design.transform) * (1 + design.deltas) * design.stack
        self.sample_rate, self.workers = design.sample_rate, threads
        self._design, self.shared_bytes = design, TABLES_BYTES if design.resampler else 0
        self._length, self._shift, self._first_start = len(design.window), design.shift, design.first_start
        # The frames on each side of its own that a row depends on, through stacking and deltas.
        self._before = (design.stack - 1) // 2 + 2 * design.deltas
        self._after = design.stack // 2 + 2 * design.deltas
        self._block_samples = min(block_samples, _BLOCK_VALUES // self.dim * self._shift)
        self._constants = (
            self._shift,
            design.dither,
            design.remove_dc,
            design.preemphasis,
            np.asarray(design.window, np.float32),
            tables.twiddles(design.fft_size),
            tables.bin_slots(design.fft_size),
            tables.slot_filters(design.filters, design.fft_size),
            design.floor,
            tables.sparse(design.transform),
        )
        kept = self._block_samples + (self._before + self._after + design.step) * self._shift + 2 * self._length
        scratch = kernels.new_scratch(design.fft_size, len(design.filters))
        self.working_bytes = DECODING_BYTES + 3 * 4 * (kept + kept // self._shift * self.dim) + scratch.nbytes

    def extract(self, utterance: Utterance) -> Generator[Float32s, None, int]:
        """Yield consecutive (rows, dim) blocks; return the samples decoded."""
        with open_audio(utterance) as audio:
            blocks = audio.blocks(self.sample_rate, self._design.channels, self._block_samples, self._design.resampler)
            yield from self.transform(blocks, utterance.id)
            return audio.decoded

    def transform(self, blocks: Iterable[tuple[Float32s, bool]], utterance_id: str) -> Iterator[Float32s]:
        """Yield the rows of a waveform that comes as contiguous blocks, each with whether it is the last."""
        design, step = self._design, self._design.step
        seed = hashlib.blake2b(f"{design.seed} {utterance_id}".encode(errors="surrogatepass"), digest_size=8)
        noise_key = int.from_bytes(seed.digest(), signed=True)
        kept, dropped, row = np.empty(0, np.float32), 0, 0
        for block, last in blocks:
            samples = _round_to_16_bits(block) if design.round_to_16_bits else block
            kept = np.concatenate([kept, samples]) if len(kept) else samples
            count = self._frame_count(dropped + len(kept), ended=last)
            stop_row = -(-(count if last else count - self._after) // step)
            if stop_row <= row:
                continue
            frames = range(max(0, row * step - self._before), min(count, (stop_row - 1) * step + self._after + 1))
            values = self._compute(frames, kept, dropped, noise_key)
            yield self._stack(values, range(row * step - frames.start, stop_row * step - frames.start, step))
            row = stop_row
            # A window's worth always stays, for the reflection at the end.
            needed = self._first_start + (row * step - self._before) * self._shift
            drop = max(0, min(needed - dropped, len(kept) - self._length))
            kept, dropped = kept[drop:], dropped + drop

    def _frame_count(self, samples: int, *, ended: bool) -> int:
        """How many frames can be computed from the first ``samples`` samples."""
        if samples < self._design.least_samples:
            return 0
        count = (samples + self._design.count_offset) // self._shift
        return count if ended else min(count, (samples - self._first_start - self._length) // self._shift + 1)

    def _compute(self, frames: range, kept: Float32s, dropped: int, noise_key: int) -> Float32s:
        """The values of some frames. Deltas are wrong near an end of the range that is not an end of the audio."""
        design = self._design
        start = self._first_start + frames.start * self._shift - dropped
        overhang = start + (len(frames) - 1) * self._shift + self._length - len(kept)
        if start < 0 or overhang > 0:
            kept = np.pad(kept, (max(0, -start), max(0, overhang)), mode=design.mirror)
        values = np.empty((len(frames), self.dim // design.stack), np.float32)
        scratch = kernels.new_scratch(design.fft_size, len(design.filters))
        proofs.prove_filter_bank()
        kernels.filter_bank(kept[max(0, start) :], frames.start, noise_key, scratch, values, *self._constants)
        if design.deltas:
            proofs.prove_deltas()
            kernels.fill_deltas(values, len(design.transform))
        return values

    def _stack(self, values: Float32s, centres: range) -> Float32s:
        """FunASR's low frame rate: the frames around each centre, side by side."""
        count = self._design.stack
        if count == centres.step == 1:
            return values[centres.start : centres.stop]
        indices = np.arange(centres.start, centres.stop, centres.step)[:, None] + np.arange(count) - (count - 1) // 2
        return values.take(indices, axis=0, mode="clip").reshape(len(centres), self.dim)


def _round_to_16_bits(samples: Float32s) -> Float32s:
    """Round samples as a 16-bit flac would. In bands that the audio leaves empty, that noise decides the frames."""
    steps = samples * np.float32(_PCM_STEPS)
    np.clip(np.rint(steps, out=steps), -_PCM_STEPS, _PCM_STEPS - 1, out=steps)
    steps *= np.float32(1 / _PCM_STEPS)
    return steps
