"""ESPnet's pseudo-labels, ``id 3 3 17`` in byte order of the ids, and its list of tokens."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kmassets.core.corpus import Utterance
from kmassets.core.quality import UnitCounts
from kmassets.formats.labels.interface import LabelForm
from kmassets.formats.labels.km import read_km
from kmassets.formats.labels.named_lines import checked_names, write_named_lines


def _names(utterances: Sequence[Utterance]) -> list[str]:
    return checked_names([utterance.id for utterance in utterances], utterances, "espnet", r"\s")


def _convert(km: Path, names: list[str], labels: Path, tokens: Path) -> None:
    # Code points sort as their UTF-8 bytes do.
    write_named_lines(km, names, sorted(range(len(names)), key=names.__getitem__), " ", labels)
    counts = UnitCounts()
    for block in read_km(km):
        counts.add(*block)
    seen = np.argsort(-counts.frames, kind="stable")[: np.count_nonzero(counts.frames)]
    tokens.write_bytes("".join(f"{token}\n" for token in (*seen.tolist(), "<unk>", "<sos/eos>")).encode())


FORM = LabelForm("espnet", ("espnet/{split}/pseudo_labels_km{k}.txt", "espnet/{split}/tokens.txt"), _convert, _names)
