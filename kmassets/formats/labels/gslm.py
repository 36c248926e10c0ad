"""GSLM's quantised audio, ``name|3 3 17``, which fairseq's speech-to-unit recipe also reads."""

from collections.abc import Sequence
from pathlib import Path

from kmassets.core.corpus import Utterance
from kmassets.formats.labels.interface import LabelForm
from kmassets.formats.labels.named_lines import base_name, checked_names, write_named_lines


def _names(utterances: Sequence[Utterance]) -> list[str]:
    return checked_names([base_name(utterance) for utterance in utterances], utterances, "gslm", "|")


def _convert(km: Path, names: list[str], path: Path) -> None:
    write_named_lines(km, names, range(len(names)), "|", path)


FORM = LabelForm("gslm", ("gslm/{split}.txt",), _convert, _names)
