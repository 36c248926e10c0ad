"""Several layers from one pass of an encoder: they are extracted side by side, as one wide shard."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from kmassets.core.arrays import Float32s
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.execution.executor import Executor
from kmassets.frontends import describe, is_encoder

if TYPE_CHECKING:
    from kmassets.frontends.encoder.front_end import EncoderFrontEnd


def at_layer(kind: FrameKind | None, layer: int) -> FrameKind:
    """The same encoder, stopped at another layer."""
    if kind is None or not is_encoder(kind):
        raise InputError("--layers", "only an encoder has layers", "Give audio and --front-end hf:MODEL:LAYER")
    return describe(f"{str(kind.front_end).rpartition(':')[0]}:{layer}", kind.options)


class _SideBySide:
    """A ``FrontEnd`` whose frames hold each layer's columns in turn."""

    def __init__(self, encoder: "EncoderFrontEnd", layers: Sequence[int]) -> None:
        self._encoder, self._layers, self.dim = encoder, layers, encoder.dim * len(layers)
        self.sample_rate, self.workers, self.shared_bytes = encoder.sample_rate, encoder.workers, encoder.shared_bytes
        self.precision, self.quicker = encoder.precision, encoder.quicker
        # A chunk's layers are held twice, and one layer is at most a twentieth of what the encoder reckons with.
        self.working_bytes = encoder.working_bytes * (10 + len(layers)) // 10

    def extract(self, utterance: Utterance) -> Generator[Float32s, None, int]:
        with closing(self._encoder.extract_layers(utterance, self._layers)) as chunks:
            while True:
                try:
                    yield np.hstack(next(chunks))
                except StopIteration as end:
                    return int(end.value)


def extracting_layers(executor: Executor, kind: FrameKind, layers: Sequence[int]) -> Executor:
    """An executor whose front end gives all the layers. ``kind`` names the highest."""
    if not layers:
        return executor
    encoder = cast("EncoderFrontEnd", executor.front_end(kind))
    return replace(executor, opened=(kind, _SideBySide(encoder, layers)))


def one_layer(shards: Sequence[Shard], layers: Sequence[int], layer: int | None) -> list[Shard]:
    """Views of that layer's columns."""
    if layer is None:
        return list(shards)
    views: list[Shard] = []
    for shard in cast("Sequence[StackedShard]", shards):
        frames = np.hsplit(shard.stack.frames, len(layers))[layers.index(layer)]
        views.append(replace(shard, kind=at_layer(shard.kind, layer), stack=replace(shard.stack, frames=frames)))
    return views
