"""Runs a network on a batch, and brings its frames back to the host."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import torch

from kmassets.core.arrays import Float32s
from kmassets.frontends.encoder.network import Network
from kmassets.frontends.encoder.pack import Waveform


class Request(NamedTuple):
    """A waveform, and the blocks whose outputs are wanted for it."""

    waveform: Waveform
    layers: Sequence[int]


class Lane:
    """Runs a network on batches of waveforms, on the calling thread."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def __call__(self, requests: Sequence[Request]) -> list[list[Float32s]]:
        """The frames of each request's layers, as views of one array for each layer."""
        wanted = {layer for request in requests for layer in request.layers}
        with torch.inference_mode():
            outputs, lengths = self._run([request.waveform for request in requests], wanted)
        parts = {
            layer: np.split(output.numpy(), np.cumsum(lengths[:-1], dtype=int)) for layer, output in outputs.items()
        }
        return [[parts[layer][index] for layer in request.layers] for index, request in enumerate(requests)]

    def _run(self, waveforms: Sequence[Waveform], wanted: set[int]) -> tuple[dict[int, torch.Tensor], list[int]]:
        return self.network(waveforms, wanted)


class GpuLane(Lane):
    """A lane with a CUDA stream of its own, so that its copies and launches hide behind another's kernels."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        torch.cuda.synchronize(network.layers.device)  # The weights were made on another stream.
        self._stream = torch.cuda.Stream(network.layers.device)

    def _run(self, waveforms: Sequence[Waveform], wanted: set[int]) -> tuple[dict[int, torch.Tensor], list[int]]:
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream), ExitStack() as flags:
            if not self.network.layers.packs:
                flags.enter_context(without_tf32())
            outputs, lengths = self.network(waveforms, wanted)
            outputs = {layer: output.to("cpu", non_blocking=True) for layer, output in outputs.items()}
            done = torch.cuda.Event(blocking=True)  # Waiting for the stream itself would keep a core busy.
            done.record()
            done.synchronize()
        return outputs, lengths


@contextmanager
def without_tf32() -> Iterator[None]:
    """Keep torch's own products from rounding factors to 10 bits, which would change labels."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    # Since torch 2.9 the older flags cannot be read once a program has set the newer.
    is_new = hasattr(cudnn, "conv")
    name, full = ("fp32_precision", "ieee") if is_new else ("allow_tf32", False)
    with ExitStack() as restore:
        for flags in matmul, cudnn.conv if is_new else cudnn:  # type: ignore[attr-defined]
            restore.callback(setattr, flags, name, getattr(flags, name))
            setattr(flags, name, full)
        yield
