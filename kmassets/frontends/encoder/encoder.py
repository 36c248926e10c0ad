"""A model on a device: samples in, frames out, from any number of threads."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kmassets.core.arrays import Float32s
from kmassets.core.errors import InputError, KmassetsError
from kmassets.core.gpu_errors import is_out_of_memory
from kmassets.frontends.encoder.architecture import Architecture
from kmassets.frontends.encoder.batcher import Batcher
from kmassets.frontends.encoder.cores import Cores, one_thread
from kmassets.frontends.encoder.lanes import GpuLane, Lane, Request
from kmassets.frontends.encoder.layers import Layers
from kmassets.frontends.encoder.network import Network
from kmassets.frontends.encoder.weights import Weights

BATCH_FRAMES = 8192
LANES = 2
GPU_CALLERS = 32
"""How many threads it takes to fill the batches."""
TOLERANCES = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 0.2}
"""How far from the CPU's, relative to their norm, rounding could bring the first block's frames."""
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Model:
    """A checkpoint's tensors, and how much of them to use."""

    name: str
    tensors: Mapping[str, Tensor]
    architecture: Architecture
    blocks: int
    final_proj: bool = False

    def network(self, layers: Layers, blocks: int) -> Network:
        """The first ``blocks`` blocks."""
        return Network(Weights(self.tensors, layers), self.architecture, blocks, final_proj=self.final_proj)

    def on_cpu(self, blocks: int, layers: Layers | None = None) -> Lane:
        """A network that has run, which shows that its weights fit together. By default torch computes it."""
        with blaming_weights(self.name):
            lane = Lane(self.network(layers or Layers(_CPU, "float32"), blocks))
            lane([Request(lane.network.prepare(torch.zeros(self.architecture.window)), [blocks])])
        return lane


class Encoder:
    """Runs our own network. On a CPU each call has its own thread, and on a GPU concurrent calls share a batch.

    ``packed`` says whether to use our Triton kernels, as GPUs do from Ampere on. A CPU needs their interpreter.
    """

    def __init__(
        self, model: Model, device: torch.device, precision: str, *, threads: int = 1, packed: bool | None = None
    ) -> None:
        self._device, self._cores = device, Cores(threads)
        self._batcher: Batcher[Request, list[Float32s]] | None = None
        with computing(self._device, self._cores):
            if packed is None:  # Triton leaves the tensor cores of older GPUs idle.
                packed = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
            if device.type == "cpu" and not packed:
                self._lane = model.on_cpu(model.blocks, layers_on(device, precision, self._cores))
            else:
                self._lane = _proven_lane(model, device, precision, packed=packed)
                more = [GpuLane(self._lane.network) for _ in range(LANES - 1) if self.packs and device.type == "cuda"]
                lanes = [one_thread(self._cores.torch_threads)(lane) for lane in (self._lane, *more)]
                self._batcher = Batcher(lanes, BATCH_FRAMES * model.architecture.hop * self.packs)
        self.dim: int = self(np.zeros(model.architecture.window, np.float32), [model.blocks])[0].shape[1]

    @property
    def precision(self) -> str:
        """The precision in use, which is the nearest to the one asked for that this device gains from."""
        return self._lane.network.layers.precision

    @property
    def packs(self) -> bool:
        """Whether our kernels are in use, and so batches."""
        return self._lane.network.layers.packs

    def __call__(self, samples: Float32s, layers: Sequence[int]) -> list[Float32s]:
        """The frames of each of the layers, for at least one window of samples."""
        with computing(self._device, self._cores):
            request = Request(self._lane.network.prepare(torch.from_numpy(samples)), layers)
            if self._batcher is None:
                return self._lane([request])[0]
            return [frames.copy() for frames in self._batcher(request, len(samples))]  # Lets go of the whole batch.


@contextmanager
def computing(device: torch.device, cores: Cores) -> Iterator[None]:
    """Compute, and explain a device's failure. That is no ``InputError``, or a stage might skip the file."""
    try:
        with cores.computing():
            yield
    except (RuntimeError, MemoryError) as error:
        if _lacks_memory(error):
            place = device if is_out_of_memory(error) else "this machine"
            remedy = "Stop what else is using it, choose another device, or lower the option max_chunk"
            raise KmassetsError(f"The encoder ran out of memory on {place}. {remedy}.") from error
        if device.type == "cpu":
            raise
        cause = f"The encoder failed on {device} ({_in_words(error)})"
        raise KmassetsError(f"{cause}. Choose another device.") from error


@contextmanager
def blaming_weights(name: str) -> Iterator[None]:
    """Report an error in the building or the first run of a model as a fault of its weights."""
    try:
        yield
    except (KeyError, AttributeError, IndexError, RuntimeError, ValueError) as error:
        if _lacks_memory(error) or isinstance(error, KmassetsError):
            raise
        cause = f"the weights do not load as its settings describe them ({_in_words(error)})"
        raise InputError(name, cause, "Copy the model again") from error


def layers_on(device: torch.device, precision: str, cores: Cores) -> Layers:
    """The quickest layers for one waveform at a time."""
    if device.type == "cpu":
        from kmassets.frontends.encoder.products.layers import CompiledLayers, nearest_precision

        if nearest := nearest_precision(precision):
            return CompiledLayers(nearest, cores)
    return Layers(device, precision, cores)


def quicker_than(precision: str, device: torch.device, *, packs: bool) -> Sequence[str]:
    """The precisions that would save time on this device, if the default is in use. ``packs`` is ``Encoder``'s."""
    if precision != "float32" or device.type != "cpu":
        return ["16bit"] * (precision == "float32" and packs)
    from kmassets.frontends.encoder.products.layers import nearest_precision

    return [each for each in ("16bit", "8bit") if nearest_precision(each) == each]


def find_device(name: str) -> torch.device:
    """The device called ``cpu``, ``cuda`` or ``cuda:N``."""
    number = re.fullmatch(r"cuda(?::(0|[1-9][0-9]?))?", name)
    if name != "cpu" and (number is None or int(number[1] or 0) >= torch.cuda.device_count()):
        cause = f"there is no such device; torch sees {torch.cuda.device_count()} GPUs"
        raise InputError(f"device {name!r}", cause, "Use cpu, or cuda:N with N counted from 0")
    # The number is fixed here, since each thread has a current GPU of its own.
    return torch.device("cuda", int(number[1] or 0)) if number else _CPU


def _proven_lane(model: Model, device: torch.device, precision: str, *, packed: bool) -> Lane:
    """A network that has given the CPU's frames for a little noise: with our kernels if they work, else torch's."""
    reference, shape = model.on_cpu(1), model.architecture
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal(shape.window + 8 * shape.hop, np.float32) / 10)
    requests = [Request(reference.network.prepare(noise[start:]), [1, model.blocks]) for start in (0, 3 * shape.hop)]
    expected = np.concatenate([reference([request._replace(layers=[1])])[0][0] for request in requests])

    def prove(layers: Layers) -> Lane:
        lane = (GpuLane if device.type == "cuda" else Lane)(model.network(layers, model.blocks))
        results = lane(requests) if layers.packs else [lane([request])[0] for request in requests]
        error = np.linalg.norm(np.concatenate([first for first, _ in results]) - expected)
        if np.isfinite(expected).all() and not error <= TOLERANCES[layers.dtype] * np.linalg.norm(expected):
            raise RuntimeError("its frames for a trial sound differ from the CPU's")
        return lane

    failure = ""
    if packed:
        try:
            from kmassets.frontends.encoder.packed_layers import PackedLayers

            return prove(PackedLayers(device, precision))
        except Exception as error:  # Triton may be missing, or lack a C compiler, and its errors have many types.
            if _lacks_memory(error):
                raise
            failure = _in_words(error)
    model.on_cpu(model.blocks)  # If the weights are to blame, this says so.
    lane = prove(Layers(device, precision))
    if failure:
        message = "The encoder takes one utterance at a time on %s, since its Triton kernels do not work here (%s)."
        logging.getLogger(__name__).warning(message, device, failure)
    return lane


def _lacks_memory(error: Exception) -> bool:
    return is_out_of_memory(error) or isinstance(error, MemoryError) or "can't allocate memory" in str(error)


def _in_words(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
