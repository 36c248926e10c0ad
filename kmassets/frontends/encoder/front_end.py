"""Runs an encoder over an utterance that is normalised as a whole, and then cut into chunks of whole frames."""

import sys
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial, reduce
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from kmassets.core.arrays import Float32s
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.core.torch_pickle import widened
from kmassets.frontends.audio import DECODING_BYTES, Audio, open_audio
from kmassets.frontends.encoder.adapter import Adapter
from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.checkpoint import Checkpoint
from kmassets.frontends.encoder.encoder import (
    BATCH_FRAMES,
    GPU_CALLERS,
    LANES,
    Encoder,
    Model,
    find_device,
    quicker_than,
)
from kmassets.frontends.encoder.layers import BIASED_QUERIES
from kmassets.frontends.encoder.options import EncoderOptions, split_name
from kmassets.frontends.encoder.slots import Slots
from kmassets.frontends.encoder.tensor_files import Arrays
from kmassets.frontends.workers import workers_that_fit

_TILE_BYTES = 96 * 2**20  # A tile's intermediate values, and the code that oneDNN compiles for each length of tile.
_LENT_CORE_BYTES = 32 * 2**20
_BYTES_PER_SAMPLE = 32  # A chunk is copied, and passes through float64 for its statistics.


class EncoderFrontEnd:
    """The output of one transformer block, or of several side by side. ``kind`` comes from ``describe``."""

    def __init__(self, kind: FrameKind, *, device: str = "cpu", threads: int = 1, memory: int = sys.maxsize) -> None:
        name, self._layers = split_name(kind.front_end or "")
        self._layer = max(self._layers)
        self._options = options = EncoderOptions(**kind.options)
        place, checkpoint = find_device(device), Checkpoint(name, options.revision)
        self._name, self._architecture = checkpoint.name, Architecture.read(checkpoint)
        shape = self._architecture
        self._step = options.max_chunk + -options.max_chunk % shape.hop
        model = Model(self._name, _Tensors(checkpoint.arrays), shape, self._layer, options.final_proj)
        sharing = max(1, min(threads, memory // 8 // _LENT_CORE_BYTES))  # The cores that may work on one chunk.
        self._encode: Encoder | Adapter
        if shape.family:
            self._encode = Adapter(model, checkpoint.config, place, options.precision, threads=sharing)
        else:
            self._encode = Encoder(model, place, options.precision, threads=sharing)
        self.dim, self.sample_rate = self._encode.dim * len(self._layers), options.sample_rate
        self.precision = self._encode.precision
        packs = isinstance(self._encode, Encoder) and self._encode.packs
        self.quicker = quicker_than(options.precision, place, packs=packs)

        self._cores = threading.Semaphore(threads)  # A GPU has more workers, since half of them wait for it.
        frames, frame_bytes = self._step // shape.hop, 4 * shape.width
        self.working_bytes = DECODING_BYTES + _BYTES_PER_SAMPLE * self._step
        if isinstance(self._encode, Adapter):
            self.workers, self.shared_bytes = threads, self._encode.weight_bytes + _TILE_BYTES
            self.working_bytes += _TILE_BYTES + self._encode.working_bytes(self._step)
        elif place.type == "cpu":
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
        if len(self._layers) > 1:  # Each is held on its own, and again in the joined frames.
            self.working_bytes += 2 * len(self._layers) * frames * frame_bytes
        self._slots = Slots(workers_that_fit(self.workers, memory, self.shared_bytes, self.working_bytes))

    def extract(self, utterance: Utterance) -> Generator[Float32s, None, int]:
        """Yield a (frames, dim) block for each chunk; return the samples decoded."""
        with closing(self.extract_layers(utterance, self._layers)) as chunks:
            while True:
                try:
                    blocks = next(chunks)
                    yield blocks[0] if len(blocks) == 1 else np.hstack(blocks)
                except StopIteration as end:
                    return int(end.value)

    def extract_layers(self, utterance: Utterance, layers: Sequence[int]) -> Generator[list[Float32s], None, int]:
        """As ``extract``, with a block for each of several layers, none above the front end's own, from one pass."""
        if not layers or not all(1 <= layer <= self._layer for layer in layers):
            raise ValueError(f"Layers {list(layers)} are not all from 1 to {self._layer}, where this encoder stops.")
        encode = partial(self._encode, layers=layers)
        with (
            open_audio(utterance) as audio,
            closing(self._slots.in_order(encode, self._chunks(utterance, audio))) as chunks,
        ):
            for blocks in chunks:
                if not all(np.isfinite(block).all() for block in blocks):
                    cause, remedy = f"the encoder gives NaN or infinity for {utterance.id}", "Check the weights of"
                    if self.precision != "float32":
                        remedy = "Try precision float32, whose range is wider, or check the weights of"
                    raise InputError(utterance.path, cause, f"{remedy} {self._name}")
                yield blocks
            return audio.decoded

    def _chunks(self, utterance: Utterance, audio: Audio) -> Iterator[Float32s]:
        """The samples of each chunk, normalised and then padded.

        A chunk reaches into the next by as much as one frame's window does, so that no frame is lost between them.
        """
        shape, zeros = self._architecture, [np.zeros(self._options.pad, np.float32)]
        blocks = self._normalised(utterance, audio) if self._options.normalize else self._decoded(audio)
        chunks = self._cut(chain(zeros, blocks, zeros), max(0, shape.window - shape.hop))
        return (chunk for chunk, _ in chunks if len(chunk) >= shape.window)

    def _decoded(self, audio: Audio) -> Iterator[Float32s]:
        blocks, last = audio.blocks(self._options.sample_rate, self._options.channels), False
        while not last:
            with self._cores:
                samples, last = next(blocks)
            yield samples

    def _cut(self, blocks: Iterable[Float32s], overlap: int = 0) -> Iterator[tuple[Float32s, bool]]:
        """Pieces that start a step apart, and whether each is the last. That takes a rest too short for a frame."""
        pending = np.empty(0, np.float32)
        for samples in blocks:
            pending = np.concatenate([pending, samples])
            while len(pending) >= self._step + self._architecture.window:
                yield pending[: self._step + overlap], False
                pending = pending[self._step :]
        yield pending, True

    def _normalised(self, utterance: Utterance, audio: Audio) -> Iterator[Float32s]:
        level = None
        for piece, last in self._cut(self._decoded(audio)):
            if len(piece):
                if level is None:
                    level = _moments(piece) if last else self._measure(utterance)
                yield np.asarray(
                    (piece - level.mean) / np.sqrt(level.variance + self._options.normalize_eps), np.float32
                )

    def _measure(self, utterance: Utterance) -> Moments:
        """The mean and variance of a long waveform, from a pass of its own."""
        with open_audio(utterance) as audio:
            return reduce(Moments.merge, (_moments(piece) for piece, _ in self._cut(self._decoded(audio))))


class _Tensors(Mapping[str, Tensor]):
    """Reads a weight when it is asked for, so that those above the layer never are."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> Tensor:
        return torch.from_numpy(np.array(widened(self._arrays[name]), np.float32, order="C"))

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


def _moments(samples: Float32s) -> Moments:
    return Moments.of(samples[:, None])
