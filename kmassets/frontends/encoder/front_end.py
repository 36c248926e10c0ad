"""Runs an encoder over an utterance that is normalised as a whole, and then cut into chunks of whole frames."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import reduce

import numpy as np

from kmassets.core.arrays import Float32s
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.frontends.audio import DECODING_BYTES, Audio, open_audio
from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.checkpoint import Checkpoint
from kmassets.frontends.encoder.encoder import BATCH_FRAMES, GPU_CALLERS, LANES, Encoder, Model, find_device
from kmassets.frontends.encoder.layers import BIASED_QUERIES
from kmassets.frontends.encoder.options import EncoderOptions, split_name

_TILE_BYTES = 96 * 2**20  # A tile's intermediate values, and the code that oneDNN compiles for each length of tile.
_BYTES_PER_SAMPLE = 32  # A chunk is copied, and passes through float64 for its statistics.


class EncoderFrontEnd:
    """The output of one transformer block. ``kind`` comes from ``describe``."""

    def __init__(self, kind: FrameKind, *, device: str = "cpu", threads: int = 1) -> None:
        name, self._layer = split_name(kind.front_end or "")
        self._options = options = EncoderOptions(**kind.options)
        place, checkpoint = find_device(device), Checkpoint(name, options.revision)
        self._name, self._architecture = checkpoint.name, Architecture.read(checkpoint)
        shape = self._architecture
        self._step = options.max_chunk + -options.max_chunk % shape.hop
        tensors = checkpoint.read_weights()
        tensors = {str(key).removeprefix(f"{shape.model_type}."): value for key, value in tensors.items()}
        if options.final_proj and "final_proj.weight" not in tensors:
            remedy = "Use a ContentVec model, or drop the option"
            raise InputError(self._name, "the model has no final_proj layer", remedy)
        model = Model(self._name, tensors, shape, self._layer, options.final_proj)
        self._encode = Encoder(model, place, options.precision)
        self.dim, self.sample_rate = self._encode.dim, options.sample_rate

        self._cores = threading.Semaphore(threads)  # A GPU has more workers, since half of them wait for it.
        frames, frame_bytes = self._step // shape.hop, 4 * shape.width
        self.working_bytes = DECODING_BYTES + _BYTES_PER_SAMPLE * self._step
        if place.type == "cpu":
            self.workers = threads
            # A block has 12 square matrices' worth of weights, and the convolutions less than three blocks'.
            self.shared_bytes = 12 * shape.width * frame_bytes * (self._layer + 3) + _TILE_BYTES
            # The tensors alive at once in a block, doubled for what the allocator keeps of the freed ones.
            biases = (shape.model_type == "wavlm") * 2 * shape.heads * BIASED_QUERIES
            self.working_bytes += _TILE_BYTES + 2 * frames * (10 * frame_bytes + 4 * biases)
        else:
            self.workers = min(2 * threads, GPU_CALLERS)
            # Frames come back in pinned buffers, which torch keeps in sizes that are powers of two.
            self.shared_bytes = 4 * (LANES + 1) * max(frames, BATCH_FRAMES) * frame_bytes
            self.working_bytes += frames * frame_bytes

    def extract(self, utterance: Utterance) -> Generator[Float32s, None, int]:
        """Yield a (frames, dim) block for each chunk; return the samples decoded."""
        with closing(self.extract_layers(utterance, [self._layer])) as chunks:
            while True:
                try:
                    yield next(chunks)[0]
                except StopIteration as end:
                    return int(end.value)

    def extract_layers(self, utterance: Utterance, layers: Sequence[int]) -> Generator[list[Float32s], None, int]:
        """As ``extract``, with a block for each of several layers, none above the front end's own, from one pass."""
        if not layers or not all(1 <= layer <= self._layer for layer in layers):
            raise ValueError(f"Layers {list(layers)} are not all from 1 to {self._layer}, where this encoder stops.")
        level = None
        with open_audio(utterance) as audio:
            for chunk, last in self._chunks(audio):
                if len(chunk) < self._architecture.window:
                    continue
                if self._options.normalize and level is None:
                    level = _moments(chunk) if last else self._measure(utterance)
                blocks = self._encode(chunk if level is None else self._normalised(chunk, level), layers)
                if not all(np.isfinite(block).all() for block in blocks):
                    cause, remedy = f"the encoder gives NaN or infinity for {utterance.id}", "Check the weights of"
                    if self._options.precision == "16bit":
                        remedy = "Try precision float32, whose range is wider, or check the weights of"
                    raise InputError(utterance.path, cause, f"{remedy} {self._name}")
                yield blocks
            return audio.decoded

    def _chunks(self, audio: Audio) -> Iterator[tuple[Float32s, bool]]:
        """Yield the samples of each chunk, and whether it is the last.

        A chunk reaches into the next by as much as one frame's window does, so that no frame is lost between them.
        """
        shape, pending = self._architecture, np.empty(0, np.float32)
        blocks, last = audio.blocks(self._options.sample_rate, self._options.channels), False
        while not last:
            with self._cores:
                samples, last = next(blocks)
            pending = np.concatenate([pending, samples])
            while len(pending) >= self._step + shape.window:
                yield pending[: self._step + max(0, shape.window - shape.hop)], False
                pending = pending[self._step :]
        yield pending, True

    def _measure(self, utterance: Utterance) -> Moments:
        """The mean and variance of a long waveform, from a pass of its own."""
        with open_audio(utterance) as audio:
            parts = (chunk if last else chunk[: self._step] for chunk, last in self._chunks(audio))
            return reduce(Moments.merge, map(_moments, parts))

    def _normalised(self, chunk: Float32s, level: Moments) -> Float32s:
        scaled = (chunk - level.mean) / np.sqrt(level.variance + self._options.normalize_eps)
        return np.asarray(scaled, np.float32)


def _moments(samples: Float32s) -> Moments:
    column = samples[:, None]
    return Moments(len(column), column.mean(0, np.float64), column.var(0, np.float64))
