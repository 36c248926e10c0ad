"""Runs the kernels over a stream of samples, so that any blocks give the frames of the whole recording."""

import hashlib
from collections.abc import Generator, Iterable, Iterator

import numpy as np

from kmassets.core.arrays import Float32s
from kmassets.core.corpus import Utterance
from kmassets.frontends.audio import BLOCK_SAMPLES, DECODING_BYTES, open_audio
from kmassets.frontends.kaldi import kernels, tables
from kmassets.frontends.kaldi.options import KaldiOptions

_BLOCK_VALUES = 2**20


class KaldiFrontEnd:
    """Filter banks or cepstra. A *frame* is one window's values; a *row* of the output stacks ``lfr_m`` frames."""

    def __init__(self, options: KaldiOptions, *, threads: int = 1, block_samples: int = BLOCK_SAMPLES) -> None:
        self.dim, self.sample_rate, self.workers = options.dim, options.sample_rate, threads
        self._options, self.shared_bytes = options, 0
        self._length, self._shift = options.window_samples, options.shift_samples
        self._first_start = 0 if options.snip_edges else self._shift // 2 - self._length // 2
        # The frames on each side of its own that a row depends on, through stacking and deltas.
        self._before = (options.lfr_m - 1) // 2 + 2 * options.deltas
        self._after = options.lfr_m // 2 + 2 * options.deltas
        self._block_samples = min(block_samples, _BLOCK_VALUES // self.dim * self._shift)
        self._constants = (
            self._shift,
            options.dither / options.scale,  # The scale is applied later, with the window.
            options.remove_dc,
            options.preemphasis,
            tables.window(options),
            tables.twiddles(options.fft_size),
            tables.bin_slots(options.fft_size),
            tables.mel_filters(options),
            tables.cepstral_transform(options),
        )
        kept = self._block_samples + (self._before + self._after + options.lfr_n) * self._shift + 2 * self._length
        scratch = kernels.new_scratch(options.fft_size, options.n_mels)
        self.working_bytes = DECODING_BYTES + 3 * 4 * (kept + kept // self._shift * self.dim) + scratch.nbytes

    def extract(self, utterance: Utterance) -> Generator[Float32s, None, int]:
        """Yield consecutive (rows, dim) blocks; return the samples decoded."""
        with open_audio(utterance) as audio:
            blocks = audio.blocks(self.sample_rate, self._options.channels, self._block_samples)
            yield from self.transform(blocks, utterance.id)
            return audio.decoded

    def transform(self, blocks: Iterable[tuple[Float32s, bool]], utterance_id: str) -> Iterator[Float32s]:
        """Yield the rows of a waveform that comes as contiguous blocks, each with whether it is the last."""
        options, step = self._options, self._options.lfr_n
        seed = hashlib.blake2b(f"{options.seed} {utterance_id}".encode(errors="surrogatepass"), digest_size=8)
        noise_key = int.from_bytes(seed.digest(), signed=True)
        kept, dropped, row = np.empty(0, np.float32), 0, 0
        for samples, last in blocks:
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
        if samples < self._length:
            return 0
        whole_windows = (samples - self._first_start - self._length) // self._shift + 1
        if self._options.snip_edges:
            return whole_windows
        centres = (samples + self._shift // 2) // self._shift
        return centres if ended else min(centres, whole_windows)

    def _compute(self, frames: range, kept: Float32s, dropped: int, noise_key: int) -> Float32s:
        """The values of some frames. Deltas are wrong near an end of the range that is not an end of the audio."""
        options = self._options
        start = self._first_start + frames.start * self._shift - dropped
        overhang = start + (len(frames) - 1) * self._shift + self._length - len(kept)
        if start < 0 or overhang > 0:
            kept = np.pad(kept, (max(0, -start), max(0, overhang)), mode="symmetric")
        values = np.empty((len(frames), self.dim // options.lfr_m), np.float32)
        scratch = kernels.new_scratch(options.fft_size, options.n_mels)
        kernels.filter_bank(kept[max(0, start) :], frames.start, noise_key, scratch, values, *self._constants)
        if options.deltas:
            kernels.fill_deltas(values, options.static_width)
        return values

    def _stack(self, values: Float32s, centres: range) -> Float32s:
        """FunASR's low frame rate: the ``lfr_m`` frames around each centre, side by side."""
        count = self._options.lfr_m
        if count == centres.step == 1:
            return values[centres.start : centres.stop]
        indices = np.arange(centres.start, centres.stop, centres.step)[:, None] + np.arange(count) - (count - 1) // 2
        return values.take(indices, axis=0, mode="clip").reshape(len(centres), self.dim)
