"""ESPnet's files, in byte order of the ids: pseudo-labels with their list of tokens, and asr2's text."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from kmassets.core.corpus import Utterance
from kmassets.core.quality import UnitCounts
from kmassets.formats.labels.characters import as_text
from kmassets.formats.labels.interface import LabelForm
from kmassets.formats.labels.km import read_km
from kmassets.formats.labels.named_lines import checked_names, line_bounds, write_named_lines
from kmassets.formats.labels.units import runs


def _names(form: str, utterances: Sequence[Utterance]) -> list[str]:
    return checked_names([utterance.id for utterance in utterances], utterances, form, r"\s")


def _order(names: list[str]) -> list[int]:
    return sorted(range(len(names)), key=names.__getitem__)  # Code points sort as their UTF-8 bytes do.


def _convert(km: Path, names: list[str], labels: Path, tokens: Path) -> None:
    write_named_lines(km, names, _order(names), " ", labels)
    counts = UnitCounts()
    for block in read_km(km):
        counts.add(*block)
    seen = np.argsort(-counts.frames, kind="stable")[: np.count_nonzero(counts.frames)]
    tokens.write_bytes("".join(f"{token}\n" for token in (*seen.tolist(), "<unk>", "<sos/eos>")).encode())


def _convert_to_text(km: Path, names: list[str], without_repeats: Path, with_repeats: Path) -> None:
    bounds = line_bounds(km, len(names))
    with km.open("rb") as source, without_repeats.open("wb") as short, with_repeats.open("wb") as full:
        for line in _order(names):
            source.seek(bounds[line])
            labels = np.fromstring(source.readline().strip(), np.int32, sep=" ")
            for file, units in (short, runs(labels)[0]), (full, labels):
                file.write(f"{names[line]} {as_text(units)}\n".encode())


ASR2 = LabelForm(
    "asr2", ("asr2/{split}/text.rm.km{k}", "asr2/{split}/text.ts.km{k}"), _convert_to_text, partial(_names, "asr2")
)
FORM = LabelForm(
    "espnet",
    ("espnet/{split}/pseudo_labels_km{k}.txt", "espnet/{split}/tokens.txt"),
    _convert,
    partial(_names, "espnet"),
)
