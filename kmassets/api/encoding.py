"""The front end of a ``Codebook``, kept open between calls."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np

from kmassets.backends.compute import Compute
from kmassets.core.arrays import Matrix
from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.execution.parallel import in_order
from kmassets.frontends import FrontEnd, is_encoder, open_front_end
from kmassets.frontends.workers import workers_that_fit
from kmassets.stages.label.evidence import Evidence, Gauge
from kmassets.stages.label.trial import Trial, spread

T = TypeVar("T")
R = TypeVar("R")
_open: WeakValueDictionary[str, FrontEnd] = WeakValueDictionary()
"""Codebooks of one encoder, such as those of a hundred speakers, share its weights."""
_opening = threading.Lock()
_UNTRIED = (
    "%s: too little clear speech so far to check that layer %s is its own, so these units are unchecked. "
    "Later calls go on checking. Pass trust=True if you are sure of the layer."
)


def open_shared(kind: FrameKind, device: str, compute: Compute) -> FrontEnd:
    """Open a front end, or give the one of the same settings that this process has open."""
    key = repr([kind, is_encoder(kind) and device, compute.threads])
    with _opening:
        front_end = _open[key] = _open.get(key) or open_front_end(
            kind, device=device, threads=compute.threads, memory=compute.memory
        )
        return front_end


def on_all_cores(work: Callable[[T], R], items: Sequence[T], front_end: FrontEnd, compute: Compute) -> list[R]:
    """Apply ``work`` to the items, on as many threads as the front end and the memory allow."""
    most = min(front_end.workers, len(items))
    workers = workers_that_fit(most, compute.memory, front_end.shared_bytes, front_end.working_bytes)
    return list(in_order(work, items, workers))


def moments_of(blocks: Sequence[list[Matrix]], speakers: list[str | None], dim: int) -> dict[str | None, Moments]:
    """Each speaker's mean and variance, summed exactly as the statistics stage sums them."""
    from kmassets.backends.cpu.moments import Accumulator

    sums = {speaker: Accumulator(dim) for speaker in speakers}
    for speaker, own in zip(speakers, blocks, strict=True):
        for block in own:
            sums[speaker].add(block)
    return {speaker: own.result() or Moments(0, np.zeros(dim), np.ones(dim)) for speaker, own in sums.items()}


class Probation:
    """Tries a front end that a codebook was given on the audio of its first calls, until there is enough to judge."""

    def __init__(self, kind: FrameKind, gauge: Gauge, speaker: str | None, where: object) -> None:
        self._trial, self._gauge, self._speaker, self._where = Trial.of_audio(kind), gauge, speaker, where
        self._evidence = Evidence(self._trial.layer)
        self._front_end: FrontEnd | None = None
        self._refusal: InputError | None = None
        self.is_over = self._has_warned = self._has_said_untried = False

    def hear(
        self,
        utterance: Callable[[int], Utterance],
        speakers: list[str | None],
        opened: Callable[[FrameKind], FrontEnd],
    ) -> FrameKind | None:
        """Raise for a wrong front end, now and at every later call. Give the right one once it is certain."""
        if self._refusal:
            raise InputError(*self._refusal.args)
        trial, self._front_end = self._trial, self._front_end or opened(self._trial.deepest)
        own = [index for index, speaker in enumerate(speakers) if self._speaker in {None, speaker}]
        trial.hear([utterance(own[index]) for index in spread(len(own))], self._front_end, self._gauge, self._evidence)
        verdict = self._evidence.verdict(self._gauge)
        try:
            layer = trial.require(verdict, self._where)
        except InputError as error:
            if trial.layer is not None:
                self._refusal, self._front_end = InputError(*error.args), None
            elif self._evidence.is_complete:  # Other audio may yet show the layer.
                self._evidence = Evidence(None)
            raise
        self.is_over = bool(layer) or self._evidence.is_complete
        self._has_warned = self._has_warned or trial.warn(verdict, self._where)
        if trial.model and not (self.is_over or self._has_warned or self._has_said_untried):
            self._has_said_untried = True
            logging.getLogger("kmassets").warning(_UNTRIED, self._where, trial.layer)
        return trial.at(layer) if layer else None
