"""The utterances that every codebook of a sweep is judged on, and the judging."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from kmassets.analysis.evaluate.comparison import Comparison, open_comparison
from kmassets.analysis.evaluate.evaluation import speaker_figures
from kmassets.analysis.figures import Figures
from kmassets.core.arrays import Int64s, Matrix
from kmassets.core.errors import InputError
from kmassets.core.exact import distances_to_labels
from kmassets.core.quality import UnitCounts, usage_figures
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.sampling import choose_evenly
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard, frames_in
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.execution.executor import Executor
from kmassets.stages.fit.sample import stored_copy


def stored_sample(held: Sequence[Shard], most_frames: int, folder: Path, executor: Executor) -> list[Shard]:
    """Whole utterances from all over surveyed shards, of about that many frames. Audio is extracted to ``folder``."""
    held = choose_evenly(held, math.ceil(sum(shard.size for shard in held) * most_frames / max(1, frames_in(held))))
    if isinstance(held[0], AudioShard):
        return stored_copy(held, folder, executor)
    return [shard for shard in held if shard.size]


def utterance_lengths(shards: Sequence[Shard]) -> Int64s | None:
    """The frames of each utterance in surveyed, stored shards. None for plain vectors."""
    lengths = [shard.lengths for shard in shards if shard.lengths is not None]
    return np.concatenate(lengths) if len(lengths) == len(shards) else None


@contextmanager
def compared(reference: Path | None, corpus: Corpus, sample: Sequence[Shard]) -> Iterator[Comparison | None]:
    """The part of a split's reference that belongs to a sample of its utterances."""
    if reference is None:
        yield None
        return
    shards, lengths = corpus.shards(), utterance_lengths(sample)
    if lengths is None:
        raise InputError(corpus.source, "holds plain vectors, with no utterances", "Leave out --reference")
    utterances = corpus.utterances or None
    if utterances:
        line_of = {utterance.id: line for line, utterance in enumerate(utterances)}
        lines = np.array([line_of[u.id] for shard in sample for u in shard.utterances or ()])
    else:
        starts = dict(zip((s.name for s in shards), np.cumsum([0, *(s.size for s in shards)]), strict=False))
        chosen = [
            (s.name, np.arange(s.size) if s.chosen is None else s.chosen)
            for s in sample
            if isinstance(s, StackedShard)
        ]
        lines = np.concatenate([starts[name] + indices for name, indices in chosen])
    every = np.ones(sum(shard.size for shard in shards), np.int64)
    every[lines] = lengths
    with open_comparison(reference, corpus.source, utterances, every, sample[0].kind.rate, None, only=lines) as found:
        yield found


@dataclass(frozen=True)
class Judge:
    """Measures any centroids on one ``sample`` of utterances, whose normalised ``frames`` it holds."""

    sample: Sequence[Shard]
    frames: Matrix
    comparison: Comparison | None
    executor: Executor

    @cached_property
    def _variance(self) -> float:
        """The inertia of a single centroid."""
        mean = self.frames.mean(axis=0, dtype=np.float64, keepdims=True)
        return float(distances_to_labels(self.frames, mean, np.zeros(len(self.frames), np.int32)).mean())

    def figures(self, centroids: Matrix) -> Figures:
        """The figures of ``kmassets evaluate``, and the share of the frames' variance that the centroids explain."""
        labels, lengths, k = (
            self.executor.backend.labeller(centroids)(self.frames),
            utterance_lengths(self.sample),
            len(centroids),
        )
        block, counts = (
            (labels, np.arange(1, len(labels) + 1) if lengths is None else np.cumsum(lengths)),
            UnitCounts(),
        )
        counts.add(*block)
        inertia = float(distances_to_labels(self.frames, centroids, labels).mean())
        figures: Figures = {**usage_figures(counts, k, self.sample[0].kind.rate), "inertia": inertia}
        if self._variance:
            figures["explained_variance"] = 1 - inertia / self._variance
        if lengths is None:
            del figures["mean_run_length"]
        elif speakers := [utterance.speaker for shard in self.sample for utterance in shard.utterances or ()]:
            figures |= speaker_figures([block], lengths, speakers, k)
        if self.comparison:
            figures |= self.comparison.measure([block], k)[1]
            # The same runs against other speech show how much of the PNMI is due to the size of the sample.
            shifted = self.comparison.measure([(np.roll(labels, int(0.382 * len(labels))), block[1])], k)[1]
            figures |= {"pnmi_by_chance": shifted["pnmi"]} if "pnmi" in shifted else {}
        return figures
