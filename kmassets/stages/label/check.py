"""Keeps a corpus from being labelled at a layer that its codebook was not fitted to."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from kmassets.core.codebook import Codebook, FrameKind
from kmassets.core.errors import InputError, KmassetsError
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Advance
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.label.evidence import Evidence, Gauge, Verdict
from kmassets.stages.label.trial import Trial, require_width, spread
from kmassets.stages.work import Result, Work
from kmassets.store.settings import Settings
from kmassets.store.task import Task

R = TypeVar("R", bound=Result)
_FIRST_RANKS, _STORED_FRAMES = 8, 3000


@dataclass(frozen=True)
class _Found:
    layer: int


@dataclass(frozen=True)
class LayerCheck:
    """It reads the first ranks of the corpus, so that its verdict is the same whichever ranks are labelled."""

    codebooks: Codebooks
    folder: Path
    """Where a layer that has proved right is noted, so that no later rank, split or run need try it."""

    def before(self, work: Work[R], corpus: Corpus, *, warns: bool = True) -> Work[R]:
        """The same work, which first checks the codebook if it has anything to do."""

        def do(executor: Executor) -> None:
            if any(work.pending()) and self.codebooks.example.needs_trial:
                self._check(corpus, executor, warns=warns)
            work.do(executor)

        return replace(work, do=do)

    def only_warn(self, corpus: Corpus, executor: Executor) -> None:
        """Try the codebook on stored frames and only warn, for a caller that must go on whatever they show."""
        if self.codebooks.example.needs_trial:
            trial = Trial(FrameKind())
            trial.warn(self._verdict(trial, corpus, executor), self.codebooks.path)

    def find(self, kind: FrameKind, corpus: Callable[[], Corpus], executor: Executor) -> FrameKind:
        """Give ``hf:MODEL`` the layer that suits the codebook. The corpus is opened only if no run has noted it."""
        trial = Trial.of_audio(kind)
        return trial.at(self._layer(trial, corpus, executor) or 0)

    def at_its_layer(self, corpus: Corpus, executor: Executor) -> Corpus:
        """Fill in the layer of a corpus that was listed with ``hf:MODEL``."""
        kind = self.find(corpus.kind, lambda: corpus, executor)
        return replace(corpus, open=lambda rank: replace(cast("AudioShard", corpus.open(rank)), kind=kind))

    def _check(self, corpus: Corpus, executor: Executor, *, warns: bool) -> None:
        kind = next((shard.kind for shard in _first_ranks(corpus)), FrameKind())
        trial = Trial.of_audio(kind)
        if not corpus.is_audio and not (trial.model and _can_extract_again(trial, corpus)):
            trial = Trial(kind)
        self._layer(trial, lambda: corpus, executor, warns=warns)

    def _layer(
        self, trial: Trial, corpus: Callable[[], Corpus], executor: Executor, *, warns: bool = True
    ) -> int | None:
        options = {key: value for key, value in trial.deepest.options.items() if key not in {"precision", "revision"}}
        settings = Settings.of(codebook=self.codebooks.id, options=options)  # One of them names the weights.
        task = Task(self.folder, "layer", _Found, "a note", settings)
        if trial.model and not task.why_stale() and trial.layer in {None, task.receipt.facts.layer}:
            return task.receipt.facts.layer
        if trial.model:
            executor.reporter.note(f"Trying {self.codebooks.path} on every layer of {trial.model}.")
        verdict = self._verdict(trial, corpus(), executor)
        if trial.model:
            executor.opened = None  # Or its weights would stay in memory while the labelling's are loaded.
        if layer := trial.require(verdict, self.codebooks.path):
            executor.reporter.note(f"It suits layer {layer}: {verdict.figures}.")
            task.ensure(lambda _draft: _Found(layer))
        elif warns:
            trial.warn(verdict, self.codebooks.path)
        return layer

    def _verdict(self, trial: Trial, corpus: Corpus, executor: Executor) -> Verdict:
        evidence, verdict = Evidence(trial.layer), Verdict(None, "", is_certain=False)
        for shard, codebook in self._parts(corpus):
            part = AudioShard(shard.name, shard.kind, "", list(shard.utterances or ()), None) if trial.model else shard
            work = partial(_hear, trial, codebook, evidence)
            evidence, verdict = executor.call(work, [part], Path(), lambda _amount: None)
            if evidence.is_complete:
                break
        return verdict

    def _parts(self, corpus: Corpus) -> Iterator[tuple[Shard, Codebook]]:
        """A little of each of the first ranks. Of speakers' codebooks, only the first is tried."""
        content, speaker = self.codebooks.content, None
        for shard in _first_ranks(corpus):
            if isinstance(content, Codebook):
                yield shard.select(np.sort(np.array(spread(shard.size), np.int64))), content
                continue
            speakers = [utterance.speaker or "" for utterance in shard.utterances or ()]
            if speaker := speaker or next(filter(content.__contains__, speakers), None):
                own = np.flatnonzero([name == speaker for name in speakers])
                yield shard.select(np.sort(own[spread(len(own))])), content[speaker]


def _first_ranks(corpus: Corpus) -> Iterator[Shard]:
    """The corpus's first few shards, of those that this machine has."""
    found = 0
    for rank in corpus.ranks():
        with suppress(InputError):
            shard, found = corpus.shard(rank), found + 1
            yield shard
        if found == _FIRST_RANKS:
            return


def _can_extract_again(trial: Trial, corpus: Corpus) -> bool:
    """Whether the audio and the encoder behind features that we extracted are still at hand."""
    shard = next(_first_ranks(corpus))
    with suppress(KmassetsError):
        if isinstance(shard, StackedShard) and shard.extraction and shard.utterances:
            AudioShard(shard.name, trial.deepest, "", [], None).measure(shard.utterances[0])
            return True
    return False


def _hear(
    trial: Trial,
    codebook: Codebook,
    evidence: Evidence,
    shards: list[Shard],
    executor: Executor,
    scratch: Path,
    _advance: Advance,
) -> tuple[Evidence, Verdict]:
    (shard,), gauge = shards, Gauge(codebook, executor.backend.labeller(codebook.centroids))
    if isinstance(shard, AudioShard):
        front_end = executor.front_end(trial.deepest)
        executor.compute.require(front_end.shared_bytes + front_end.working_bytes, "Trying the codebook on the audio")
        if trial.layer is None:  # Otherwise the labelling says so.
            require_width(trial.deepest, front_end, gauge.dim)
        if front_end.dim == gauge.dim:
            trial.hear([shard.utterances[index] for index in spread(shard.size)], front_end, gauge, evidence)
    else:
        for index in spread(shard.size):
            with suppress(InputError):  # The labelling reports bad files.
                for piece in shard.select(np.array([index])).pieces(executor, scratch):
                    evidence.add({0: piece.frames[:: 1 + len(piece.frames) * shard.size // _STORED_FRAMES]}, gauge)
    return evidence, evidence.verdict(gauge)
