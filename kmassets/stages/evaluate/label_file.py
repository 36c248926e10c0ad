"""What is known of a label file besides its numbers: from our receipts if it is ours, else from its manifest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kmassets.core.corpus import Utterance
from kmassets.formats.inputs.fairseq_manifest import read_manifest
from kmassets.stages.manifests import utterances_of
from kmassets.store.receipt import Receipt, read_receipt
from kmassets.store.stamps import look_at, same_content


@dataclass(frozen=True)
class LabelFile:
    """A merged split, one rank, a file of a label set, or anyone's. Once it is edited, no receipt counts."""

    path: Path
    given_manifest: Path | None = None
    reference: Path | None = None
    """It may be the ``.tsv`` beside the labels, which is then no manifest."""

    @cached_property
    def receipt(self) -> Receipt | None:
        """That of the work which wrote the file."""
        path = self.path.absolute()
        for name in (path.name, "set"):
            receipt = read_receipt(path.parent, name)
            stamps = receipt.outputs if receipt and "rate" in receipt.facts else []
            if any(stamp.path == str(path) and same_content(stamp, look_at(str(path))) for stamp in stamps):
                return receipt
        return None

    @cached_property
    def ranks(self) -> list[Receipt]:
        """The receipts of the ranks that it holds, if all are still there."""
        if self.receipt is None or "utterances" in self.receipt.facts:
            return [self.receipt] if self.receipt else []
        ranks = []
        for merged in self.receipt.inputs:
            rank = read_receipt(self.receipt.folder, Path(merged.path).name)
            if rank is None or rank.outputs[0].digest != merged.digest:
                return []
            ranks.append(rank)
        return ranks

    @property
    def rate(self) -> float | None:
        """Labels a second."""
        rate = self.receipt.facts["rate"] if self.receipt else None
        return None if rate == "unknown" else rate

    @property
    def codebook(self) -> str | None:
        """The id of the codebook behind it."""
        settings = self.receipt.settings if self.receipt else {}
        return settings.get("labels_of") or settings.get("codebook")

    @property
    def split(self) -> str:
        """The name in its features' files."""
        stem = re.sub(r"[^\w.-]", "_", Path(self.path.name.removesuffix(".gz")).stem)
        return str(self.receipt.settings.get("split", stem)) if self.receipt else stem

    @cached_property
    def manifest(self) -> Path | None:
        """The tsv that names the lines, where receipts do not."""
        if self.given_manifest or (self.ranks and self.ranks[0].facts["utterances"] is not None):
            return self.given_manifest
        beside = self.path.with_name(self.path.name.removesuffix(".gz")).with_suffix(".tsv")
        return beside if beside.is_file() and beside not in (self.path, self.reference) else None

    @cached_property
    def utterances(self) -> Sequence[Utterance] | None:
        """One for each line."""
        if self.manifest is None:
            return utterances_of(self.ranks) if self.ranks else None
        listing = read_manifest(self.manifest.absolute(), None)
        if listing.problems:  # Without its row, every later line would get the wrong name.
            raise listing.problems[0]
        return listing.utterances

    @property
    def names_audio(self) -> bool:
        """Whether the utterances' paths are recordings, and not stored features."""
        return bool(self.manifest or (self.ranks and self.ranks[0].facts["root"]))
