"""The subwords of a folder of labels, which are learned from its train split."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.execution.executor import Executor
from kmassets.formats.labels.subwords import check_size, learn, model_name, sample
from kmassets.formats.labels.units import runs
from kmassets.stages.label.folder import require_claim
from kmassets.stages.label.result import SUBWORDS, Labels, SubwordFacts
from kmassets.stages.work import Result, Work, work_of
from kmassets.store.receipt import Receipt, read_receipt
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task

_UNITS_A_TOKEN, _FEWEST_UNITS = 300, 1_000_000
_MOST_UNITS = 16_000_000
"""In twice as many, SentencePiece's float32 would take a unit that occurs once for none."""
_BYTES_A_UNIT, _BYTES_A_TOKEN = 400, 500
"""The trainer's memory on random units, whose pairs all differ. Speech takes less."""


@dataclass(frozen=True, repr=False, eq=False)
class Vocabulary(Result):
    """The subword models that were learned in a folder, one for each stream."""

    receipt: Receipt[SubwordFacts]

    def describe(self) -> Iterator[str]:
        """See ``Result``."""
        yield f"Subwords of codebook {self.receipt.facts.codebook}."


def kept_subwords(folder: Path, codebook: str) -> Receipt[SubwordFacts] | None:
    """The receipt of the folder's vocabulary for this codebook, unless the user has deleted its files."""
    kept = read_receipt(folder, SUBWORDS, SubwordFacts)
    return kept if kept and kept.facts.codebook == codebook and any(map(Path.exists, kept.paths)) else None


def check_subwords(split: str, size: int | None, k: int, kept: Receipt[SubwordFacts] | None) -> None:
    """Refuse, before any labelling, subwords that this split could not be given."""
    if size is not None:
        check_size(size, k)
    elif kept:
        check_size(kept.facts.size, k)
    if split == "train":
        return
    if size is not None and (kept is None or kept.facts.size != size):
        cause = f"they are learned from the train split, and this folder has none of size {size:,} for this codebook"
        raise InputError("subwords", cause, f"First label train into it with --subwords {size}")
    if kept and (damage := kept.damage()):
        raise InputError(kept.folder, damage, "Label the train split again, to learn its subwords anew")


def learn_subwords(train: Labels, size: int) -> Work[Vocabulary]:
    """A vocabulary of ``size`` tokens for each stream. The sample follows from that size, never from the memory."""
    folder = train.ranks[0].folder

    def write(draft: Draft, executor: Executor) -> SubwordFacts:
        check_size(size, train.k)
        train.require_frames()
        for stream, k in train.streams.items():
            total = sum(len(runs(line)[0]) for line in train.lines(stream))
            units = min(total, max(_UNITS_A_TOKEN * size, _FEWEST_UNITS), _MOST_UNITS)
            need = _BYTES_A_UNIT * units + _BYTES_A_TOKEN * min(size, k + units)
            if need > executor.compute.memory:
                cause = f"is too small to learn {size:,} tokens from {units:,} units"
                raise InputError("memory", cause, f"Give at least {ceil(need / 1e6)}MB. The labels are kept")
            model = learn(sample(train.lines(stream), units / max(total, 1)), k, size)
            draft.path(model_name(stream)).write_bytes(model)
        for rank in train.ranks:
            rank.require_intact()
        require_claim(folder, train.codebook)
        return SubwordFacts(train.codebook, size)

    settings = Settings.of(codebook=train.codebook, subwords=size, labels=train.id)
    task = Task(folder, SUBWORDS, SubwordFacts, "subwords", settings, outputs=list(map(model_name, train.streams)))
    task.keep_as = lambda earlier, _facts: earlier.record.id[:12]  # A language model may have been trained with it.
    return work_of(task, write, lambda own: Vocabulary([own], None, own), on_device=False)
