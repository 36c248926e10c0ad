"""Tries a codebook that does not know its frames on excerpts of the input, at every layer of an encoder."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.codebook import Codebook, FrameKind, spell_layers
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.execution.parallel import in_order
from kmassets.frontends import FrontEnd, describe, is_encoder
from kmassets.frontends.encoder.options import count_layers, parse_name
from kmassets.frontends.kinds import as_codebook
from kmassets.stages.label.evidence import Evidence, Gauge, Verdict

if TYPE_CHECKING:
    from kmassets.frontends.encoder.front_end import EncoderFrontEnd

_SPREAD = 32
_EXCERPT_SECONDS, _LATEST_START_SECONDS, _LEAST_EXCERPTS, _MOST_THREADS = 8, 60, 8, 4
_GOING_ON = "To go on all the same, pass --trust (trust=True in Python, trust = true under [codebook] in a project)"


def lacks_layer(name: str | None) -> bool:
    """Whether a front end's name is ``hf:MODEL``, with no layer."""
    return (name or "").strip().lower().startswith("hf:") and not parse_name(name or "")[1]


def front_end_for_codebook(codebook: Codebook, name: str | None, options: Mapping[str, object]) -> FrameKind | None:
    """``as_codebook``, where ``hf:MODEL`` takes a layer that the codebook is sure of, and else stays without one."""
    own = codebook.kind
    if lacks_layer(own.front_end):
        name, options, own = name or own.front_end, {**own.options, **options}, FrameKind()
    if name is None or not lacks_layer(name):
        return as_codebook(name, options, own)
    if codebook.needs_trial:
        return FrameKind(name.strip(), dict(options))
    return as_codebook(f"{name.strip()}:{spell_layers(own.layers)}" if own.layers else name, options, own)


def require_width(kind: FrameKind, front_end: FrontEnd, dim: int) -> None:
    """Refuse a front end whose frames are not as wide as the centroids."""
    if front_end.dim != dim:
        cause = f"its frames have {front_end.dim:,} columns, and the centroids have {dim:,}"
        name = parse_name(kind.front_end or "")[0] if is_encoder(kind) else kind.front_end
        raise InputError(f"front end {name!r}", cause, "Give the front end that the codebook was fitted to")


def spread(count: int) -> list[int]:
    """Some indices, of which any first few lie all over the range."""
    scattered = (int(count * (0.618034 * step % 1)) for step in range(_SPREAD if count else 0))
    return list(dict.fromkeys([*scattered, *range(min(count, _SPREAD))]))[:_SPREAD]


@dataclass(frozen=True)
class Trial:
    """A test of whether a codebook suits the frames of ``kind``, which may be an encoder without a layer."""

    kind: FrameKind
    model: str | None = None
    """The encoder whose layers are compared."""
    layer: int | None = 0

    @classmethod
    def of_audio(cls, kind: FrameKind) -> Self:
        """Make a trial on audio. It compares all layers if ``kind`` is a single layer of an encoder, or lacks one."""
        name = (kind.front_end or "").strip()
        if not name.lower().startswith("hf:") or len(kind.layers) > 1:
            return cls(kind)
        return cls(kind, parse_name(name)[0], kind.layer)

    @cached_property
    def deepest(self) -> FrameKind:
        """The front end that gives every layer."""
        if self.model is None:
            return self.kind
        return self.at(count_layers(self.model, self.kind.options.get("revision") or None))

    def at(self, layer: int) -> FrameKind:
        """The encoder, stopped at that layer."""
        return describe(f"hf:{self.model}:{layer}", self.kind.options)

    def hear(self, utterances: Sequence[Utterance], front_end: FrontEnd, gauge: Gauge, evidence: Evidence) -> None:
        """Add excerpts until the evidence is complete. ``front_end`` is the ``deepest``."""
        threads = min(front_end.workers, _MOST_THREADS)
        for layers in in_order(partial(self._frames, front_end), _excerpts(utterances), threads):
            evidence.add(layers, gauge)
            if evidence.is_complete:
                return

    def _frames(self, front_end: FrontEnd, excerpt: Utterance) -> dict[int, Matrix]:
        layers = range(1, (self.deepest.layer or 0) + 1) if self.model else [0]
        chunks = [[np.empty((0, front_end.dim), np.float32)] * len(layers)]
        with suppress(InputError):  # The labelling reports bad audio.
            if self.model:
                with closing(cast("EncoderFrontEnd", front_end).extract_layers(excerpt, layers)) as found:
                    chunks += found
            else:
                chunks += ([block] for block in front_end.extract(excerpt))
        return dict(zip(layers, map(np.concatenate, zip(*chunks, strict=True)), strict=True))

    def require(self, verdict: Verdict, codebook: object) -> int | None:
        """Refuse what is certainly wrong, and give the layer if it is certainly right."""
        where = str(codebook)
        if self.layer is None and not (verdict.layer and verdict.is_certain):
            cause = f"this audio does not show which layer of {self.model} it was fitted to"
            remedy = f"Name the layer, as in hf:{self.model}:LAYER, or give ten seconds or more of clear speech"
            raise InputError(where, f"{cause} ({verdict.figures or 'it explains none of them'})", remedy)
        if not verdict.is_certain:
            return None
        if verdict.layer is None:
            remedy = f"Check the encoder, its layer and its normalisation. {_GOING_ON}"
            raise InputError(where, f"explains nothing of these frames: {verdict.figures}", remedy)
        if self.layer not in {None, verdict.layer}:
            cause = f"suits layer {verdict.layer}, not layer {self.layer}: {verdict.figures}"
            raise InputError(where, cause, f"Use the front end hf:{self.model}:{verdict.layer}. {_GOING_ON}")
        return verdict.layer

    def warn(self, verdict: Verdict, codebook: object) -> bool:
        """Tell of any figures against the codebook, and say whether there were any."""
        if not verdict.figures or self.layer is None or verdict.layer == self.layer:
            return False
        other = f"layer {verdict.layer}, not layer {self.layer}"
        cause = other if verdict.layer else "another encoder or layer, or to very different recordings"
        logging.getLogger("kmassets").warning("%s may have been fitted to %s: %s.", codebook, cause, verdict.figures)
        return True


def _excerpts(utterances: Sequence[Utterance]) -> Iterator[Utterance]:
    """A few seconds from the middle of each utterance, or past a long one's opening. A few give several each."""
    from kmassets.frontends.audio import probe

    for utterance in utterances:
        try:
            audio = probe(utterance)
        except InputError:
            continue
        seconds, most = audio.samples / audio.sample_rate, -(-_LEAST_EXCERPTS // len(utterances))
        first = utterance.start + min(max(0, seconds - most * _EXCERPT_SECONDS) / 2, _LATEST_START_SECONDS)
        end = utterance.start + seconds
        for start in islice(np.arange(first, end, _EXCERPT_SECONDS).tolist(), most):
            yield utterance._replace(start=start, end=min(start + _EXCERPT_SECONDS, end), clips=True)
