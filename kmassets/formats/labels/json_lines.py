"""The JSON lines of slamkit, fastabx and DiscoPhon."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from kmassets.core.corpus import Utterance
from kmassets.formats.labels.interface import LabelForm
from kmassets.formats.labels.km import read_utterances
from kmassets.formats.labels.named_lines import base_name, checked_names, is_whole_file
from kmassets.formats.labels.units import runs


def write_json_lines(rows: Iterable[object], path: Path) -> None:
    """Write a line for each row, in ASCII with escapes, since these tools read in their locale's encoding."""
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows)


def _file_names(utterances: Sequence[Utterance]) -> Iterator[str]:
    return (utterance.path if is_whole_file(utterance) else utterance.id for utterance in utterances)


def _slamkit(km: Path, names: Iterable[str], features: Path, tokens: Path) -> None:
    def rows() -> Iterator[object]:
        for name, (units, durations) in zip(names, map(runs, read_utterances(km)), strict=True):
            numbers = units.tolist()
            text = "".join(map("<Un{}>".format, numbers))
            file.write(json.dumps({"file_name": name, "audio_repr": text}) + "\n")
            yield {"units": numbers, "duration": durations.tolist(), "file_name": name}

    with tokens.open("w", encoding="ascii", newline="\n") as file:
        write_json_lines(rows(), features)


def _stems(form: str, utterances: Sequence[Utterance]) -> list[str]:
    return checked_names([base_name(utterance) for utterance in utterances], utterances, form, "")


def _fastabx_names(utterances: Sequence[Utterance]) -> list[str]:
    """The utterances' names for fastabx. One that has a dot is given a suffix, since fastabx takes one off."""
    return [f"{name}.wav" if "." in name else name for name in _stems("fastabx", utterances)]


def _frames(key: str, km: Path, names: Iterable[str], path: Path) -> None:
    lines = zip(names, read_utterances(km), strict=True)
    write_json_lines(({key: name, "units": labels.tolist()} for name, labels in lines), path)


FORMS = (
    LabelForm("slamkit", ("slamkit/{split}/features.jsonl", "slamkit/{split}/tokens.jsonl"), _slamkit, _file_names),
    LabelForm("fastabx", ("fastabx/{split}.jsonl",), partial(_frames, "audio"), _fastabx_names),
    LabelForm("discophon", ("discophon/units-{split}.jsonl",), partial(_frames, "file"), partial(_stems, "discophon")),
)
