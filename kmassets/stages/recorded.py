"""Which front end made an output that exists."""

from dataclasses import dataclass
from pathlib import Path

from kmassets.core.codebook import FrameKind
from kmassets.stages.rank_files import RankFiles
from kmassets.store.receipt import read_receipt, receipts_in


@dataclass(frozen=True)
class _Facts:
    kind: FrameKind


def kind_of_output(folder: Path, name: str) -> FrameKind | None:
    """The front end that the receipt of that name records, if there is one."""
    receipt = read_receipt(folder, name, _Facts)
    return receipt.facts.kind if receipt else None


def kind_of_features(folder: Path, split: str) -> FrameKind | None:
    """The front end of a split's features in a folder. For a new split, that of the folder's other outputs."""
    name = next(iter(RankFiles(folder, split, 1, "").places(folder)), None)
    return kind_of_output(folder, name) if name else kind_in(folder)


def kind_in(folder: Path) -> FrameKind | None:
    """The front end of the first output in a folder that names one."""
    kinds = (kind_of_output(folder, name) for name in receipts_in(folder))
    return next((kind for kind in kinds if kind and kind.front_end), None)
