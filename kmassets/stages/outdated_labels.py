"""Keeps a split's labels from standing beside a manifest whose lines they do not follow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from kmassets.core.corpus import Utterance
from kmassets.core.wording import named
from kmassets.corpus.columns import utterances_in
from kmassets.store.receipt import NoFacts, Receipt, read_receipt


@dataclass(frozen=True)
class _Joined:
    """The part of ``LabelFacts`` that is needed here. Labelling is a later stage, which this one cannot import."""

    lines: int
    root: str | None
    ranks: list[tuple[str, str | None]]


def withdraw_labels(
    manifest: Receipt[NoFacts], split: str, utterances: Callable[[], Sequence[Utterance]]
) -> Iterator[str]:
    """Remove our joined labels unless they are of the manifest's ``utterances``, and say what became of them.

    Nothing is lost, since their ranks' files stay. Labels that are edited, or another tool's, are only named.
    """
    folder, listing = manifest.folder, manifest.paths[0].name
    merged = read_receipt(folder, f"{split}.km", _Joined)
    if merged and _follows(merged, utterances()):
        return
    removed, made = [], [merged, read_receipt(folder, f"{split}.tokens", NoFacts)] if merged else []
    for receipt in filter(None, made):
        for name in receipt.record.outputs:
            if Path(name).suffix in {".km", ".tokens"} and receipt.owns(name):
                (folder / name).unlink()
                removed.append(name)
    if removed:
        yield f"Removed {named(removed)}, whose lines did not match the new {listing}. Run `kmassets label` again."
    if manifest.redone and (folder / f"{split}.km").exists():
        yield f"{split}.km is older than the new {listing}, and its lines may not match. Label the split again."


def _follows(merged: Receipt[_Joined], utterances: Sequence[Utterance]) -> bool:
    """Whether the labels are of these utterances. Where nothing names their lines, only the count can tell."""
    ranks = filter(None, (read_receipt(merged.folder, name, NoFacts) for name, _ in merged.facts.ranks))
    labelled = chain.from_iterable(utterances_in(rank, merged.facts.root) or () for rank in ranks)
    return merged.facts.lines == len(utterances) and all(
        one.id == other.id and one.samples in {None, other.samples}
        for one, other in zip(labelled, utterances, strict=False)
    )
