"""Runs an encoder over an utterance that is normalised as a whole, and then cut into chunks of whole frames."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import reduce

import numpy as np
import torch

from kmassets.core.arrays import Float32s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError, KmassetsError
from kmassets.core.gpu_errors import is_out_of_memory
from kmassets.core.model import FrameKind
from kmassets.core.moments import Moments
from kmassets.frontends.audio import DECODING_BYTES, Audio, open_audio
from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.checkpoint import Checkpoint
from kmassets.frontends.encoder.layers import Weights
from kmassets.frontends.encoder.network import Network
from kmassets.frontends.encoder.options import EncoderOptions, split_name
from kmassets.frontends.encoder.transformer import BIASED_QUERIES

_TILE_BYTES = 96 * 2**20  # A tile's intermediate values, and the code that oneDNN compiles for each length of tile.
_BYTES_PER_SAMPLE = 32  # A chunk is copied, and passes through float64 for its statistics.
_GPU_WORKERS = 4  # Enough to hide decoding and copies; each holds a chunk's activations on the device.


class EncoderFrontEnd:
    """The output of one transformer block. ``kind`` comes from ``describe``."""

    def __init__(self, kind: FrameKind, *, device: str = "cpu", threads: int = 1) -> None:
        model, self._layer = split_name(kind.front_end or "")
        self._options = options = EncoderOptions(**kind.options)
        self._device, self._torch_threads = _open_device(device), torch.get_num_threads()
        self._checkpoint = Checkpoint(model, options.revision)
        self._architecture = shape = Architecture.read(self._checkpoint)
        self._step = options.max_chunk + -options.max_chunk % shape.hop
        self._network, self.dim = self._load()
        self.sample_rate = options.sample_rate
        # A block has 12 square matrices' worth of weights, and the convolutions less than three blocks'.
        self.shared_bytes = 4 * 12 * shape.width**2 * (self._layer + 3) + _TILE_BYTES
        self.workers = threads if self._device.type == "cpu" else min(threads, _GPU_WORKERS)
        # The tensors alive at once in a block, doubled for what the allocator keeps of the freed ones.
        per_frame = 10 * shape.width + (shape.model_type == "wavlm") * 2 * shape.heads * BIASED_QUERIES
        activations = 2 * 4 * per_frame * options.max_chunk // shape.hop
        self.working_bytes = DECODING_BYTES + _TILE_BYTES + _BYTES_PER_SAMPLE * options.max_chunk + activations

    def _load(self) -> tuple[Network, int]:
        """The network, and its output's width from a trial run, which also shows that the weights fit together."""
        shape, name, prefix = self._architecture, self._checkpoint.name, f"{self._architecture.model_type}."
        tensors = {str(key).removeprefix(prefix): value for key, value in self._checkpoint.read_weights().items()}
        weights = Weights(tensors, self._device, getattr(torch, self._options.precision))
        if self._options.final_proj and "final_proj.weight" not in weights:
            raise InputError(name, "the model has no final_proj layer", "Use a ContentVec model, or drop the option")
        try:
            with self._computing():
                network = Network(weights, shape, self._layer, final_proj=self._options.final_proj)
                return network, network(torch.zeros(shape.window, device=self._device), [self._layer])[0].shape[1]
        except (KeyError, AttributeError, IndexError, RuntimeError, ValueError) as error:
            cause = f"the weights do not load as config.json describes them ({type(error).__name__}: {error})"
            raise InputError(name, cause, "Copy the model again") from error

    @contextmanager
    def _computing(self) -> Iterator[None]:
        """Keep torch on the calling thread: with more, the order of its sums would follow their number."""
        torch.get_num_threads()  # Makes torch set this thread up now, not later over our setting.
        torch.set_num_threads(1)
        try:
            with torch.inference_mode():
                yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            remedy = "Free some, use another device, or lower the option max_chunk"
            raise KmassetsError(f"The encoder ran out of memory on {self._device}. {remedy}.") from error
        finally:
            torch.set_num_threads(self._torch_threads)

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
                blocks = self._encode(chunk, level, layers)
                if not all(np.isfinite(block).all() for block in blocks):
                    cause = f"the encoder gives NaN or infinity for {utterance.id}"
                    raise InputError(utterance.path, cause, f"Check the weights of {self._checkpoint.name}")
                yield blocks
            return audio.decoded

    def _chunks(self, audio: Audio) -> Iterator[tuple[Float32s, bool]]:
        """Yield the samples of each chunk, and whether it is the last.

        A chunk reaches into the next by as much as one frame's window does, so that no frame is lost between them.
        """
        shape, pending = self._architecture, np.empty(0, np.float32)
        for samples, _ in audio.blocks(self._options.sample_rate, self._options.channels):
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

    def _encode(self, chunk: Float32s, level: Moments | None, layers: Sequence[int]) -> list[Float32s]:
        if level is not None:
            chunk = ((chunk - level.mean) / np.sqrt(level.variance + self._options.normalize_eps)).astype(np.float32)
        with self._computing():
            return [output.cpu().numpy() for output in self._network(torch.from_numpy(chunk).to(self._device), layers)]


def _moments(samples: Float32s) -> Moments:
    column = samples[:, None]
    return Moments(len(column), column.mean(0, np.float64), column.var(0, np.float64))


def _open_device(name: str) -> torch.device:
    if name != "cpu":
        number = re.fullmatch(r"cuda(?::(0|[1-9][0-9]?))?", name)
        if number is None or int(number[1] or 0) >= torch.cuda.device_count():
            cause = f"there is no such device; torch sees {torch.cuda.device_count()} GPUs"
            raise InputError(f"device {name!r}", cause, "Use cpu, or cuda:N with N counted from 0")
        # TF32 keeps 10 bits of each factor, which would change labels.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    return torch.device(name)
