"""What is known of a label file besides its numbers: from our receipts if it is ours, else from its manifest."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.files import address_of, as_path
from kmassets.formats.inputs.fairseq_manifest import read_manifest
from kmassets.formats.inputs.text_file import read_lines
from kmassets.formats.labels.km import dictionary_name, of_stream
from kmassets.stages.label.result import LabelFacts, Labels, TokenFacts, ranks_of, tokens_name, utterances_of
from kmassets.stages.label.sets import SetFacts
from kmassets.store.ownership import SEAL
from kmassets.store.receipt import Receipt, read_receipt
from kmassets.store.stamps import holds

F = TypeVar("F")


@dataclass(frozen=True)
class LabelFile:
    """A ``.km`` file: a merged split, one rank, or another tool's. Receipts are ignored once it has been edited."""

    path: Path
    given_manifest: Path | None = None
    reference: Path | None = None
    """What it is judged by. If that is the ``.tsv`` beside the labels, it is not taken for a manifest."""

    def _receipt(self, name: str, facts: type[F]) -> Receipt[F] | None:
        receipt = read_receipt(self.path.absolute().parent, name, facts)
        stamp = receipt.record.outputs.get(self.path.name) if receipt else None
        return receipt if stamp and holds(self.path, stamp) else None

    @cached_property
    def _own(self) -> Receipt[LabelFacts] | None:
        return self._receipt(self._name, LabelFacts)

    @cached_property
    def stream(self) -> str:
        """The ``L6`` of ``train.L6.km``, if that has its dictionary beside it, and else ``""``."""
        stream = Path(self.path.name.removesuffix(".gz")).with_suffix("").suffix[1:]
        return stream if self.path.with_name(dictionary_name(stream)).is_file() else ""

    @property
    def _name(self) -> str:
        """The file's name less its stream."""
        name = Path(self.path.name.removesuffix(".gz"))
        return Path(name.stem).stem + name.suffix if self.stream else self.path.name

    def sibling(self, stream: str) -> "LabelFile":
        """The same split's file of another stream."""
        if stream == self.stream:
            return self
        name, compressed = Path(self._name), ".gz" * (self.path.suffix == ".gz")
        return replace(self, path=self.path.with_name(f"{of_stream(name.stem, stream)}{name.suffix}{compressed}"))

    @cached_property
    def _set(self) -> Receipt[SetFacts] | None:
        return self._receipt(SEAL, SetFacts)

    @cached_property
    def ranks(self) -> list[Receipt[LabelFacts]]:
        """The receipts of the ranks that it holds, if all are still there."""
        if self._own is None or not self._own.facts.ranks:
            return [self._own] if self._own else []
        return ranks_of(self._own)

    @property
    def tokens(self) -> Path | None:
        """The file of subword tokens that was made from these very labels, if it is unedited."""
        path, made = self.path.with_name(tokens_name(self.path.stem)), None
        if self._own:
            made = read_receipt(self._own.folder, tokens_name(self.split), TokenFacts)
            made = made if made and made.facts.ranks == self._own.facts.ranks else None
        receipt = made or self._set
        return path if receipt and receipt.owns(path.name) else None

    def rate(self, *stated: float | None) -> float | None:
        """Labels a second: the recorded rate, which no ``stated`` one may contradict, or else the first of those."""
        recorded = self._own.facts.kind.rate if self._own else self._set and self._set.facts.rate
        first, *rest = [rate for rate in (recorded, *stated) if rate] or [0]
        for rate in rest:
            if not math.isclose(rate, first, rel_tol=1e-3):
                raise InputError(self.path, f"its labels come at {first:g} a second, not {rate:g}", "Leave out --rate")
        return first or None

    @property
    def codebook(self) -> str | None:
        """The id of the codebook that made these labels, if a receipt records it."""
        receipt = self._own or self._set
        return receipt.facts.codebook if receipt else None

    def require_one_codebook(self) -> None:
        """Refuse the lines of several speakers who each have a codebook, as far as receipts tell."""
        per_speaker = any(receipt.facts.per_speaker for receipt in self.ranks)
        if per_speaker and len({utterance.speaker for utterance in utterances_of(self.ranks) or ()}) > 1:
            cause = "was made with a codebook for each speaker, so one number stands for several unrelated units"
            raise InputError(self.path, cause, "Label one speaker's recordings into a folder, and evaluate that")

    @property
    def split(self) -> str:
        """The name of its split, as the files of its features have it."""
        if self._own:
            return self._own.facts.split
        return re.sub(r"[^\w.-]", "_", Path(self._name.removesuffix(".gz")).stem)

    @property
    def obstacles(self) -> list[str]:
        """What fairseq still needs before it can train on these labels."""
        return Labels((), None, self.ranks, 0, self._own).obstacles()

    @cached_property
    def manifest(self) -> Path | None:
        """The tsv that names the lines, where receipts do not."""
        if self.given_manifest or (self.ranks and self.ranks[0].record.rows):
            return self.given_manifest
        beside = self.path.with_name(self._name.removesuffix(".gz")).with_suffix(".tsv")
        return beside if beside.is_file() and beside not in (self.path, self.reference) else None

    @cached_property
    def utterances(self) -> Sequence[Utterance] | None:
        """The utterance of each line, or None if nothing names them."""
        if self.manifest is None:
            return utterances_of(self.ranks) if self.ranks else None
        # The manifest of a set of ours names an address only if the user did.
        _, root = next(read_lines(self.manifest), (0, "")) if self._set and not self.given_manifest else (0, "")
        listing = read_manifest(self.manifest.absolute(), as_path(root) if address_of(root) else None)
        if listing.problems:  # Without its row, every later line would get the wrong name.
            raise listing.problems[0]
        return listing.utterances

    @property
    def names_audio(self) -> bool:
        """Whether the utterances' paths are recordings, and not stored features."""
        return bool(self.manifest or (self.ranks and self.ranks[0].facts.root))
