"""Several layers from one pass of an encoder: they are extracted side by side, as one wide shard."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from kmassets.core.codebook import FrameKind
from kmassets.core.errors import InputError
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.frontends import describe, is_encoder


def at_layer(kind: FrameKind | None, layer: int) -> FrameKind:
    """The same encoder, stopped at another layer."""
    if kind is None or not is_encoder(kind):
        raise InputError("--layers", "only an encoder has layers", "Give audio and --front-end hf:MODEL:LAYER")
    return describe(str(kind.at_layers([layer]).front_end), kind.options)


def with_layers(shards: Sequence[Shard], layers: Sequence[int]) -> list[Shard]:
    """Surveyed audio whose frames hold all these layers, if any are given."""
    if not layers:
        return list(shards)
    return [replace(shard, kind=shard.kind.at_layers(layers)) for shard in cast("Sequence[AudioShard]", shards)]


def one_layer(shards: Sequence[Shard], layers: Sequence[int], layer: int | None) -> list[Shard]:
    """Views of that layer's columns."""
    if layer is None:
        return list(shards)
    views: list[Shard] = []
    for shard in cast("Sequence[StackedShard]", shards):
        frames = np.hsplit(shard.stack.frames, len(layers))[layers.index(layer)]
        views.append(replace(shard, kind=at_layer(shard.kind, layer), stack=replace(shard.stack, frames=frames)))
    return views
