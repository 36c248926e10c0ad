"""Our own ``codebook.npz``: arrays and JSON, no pickle. docs/codebook-formats.md gives the layout."""

import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, get_args

import numpy as np

from kmassets.core.arrays import MAX_LINE_BYTES
from kmassets.core.codebook import Codebook, Normalisation, SpeakerCodebooks
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.formats.codebooks.fields import checked_centroids, checked_kind
from kmassets.formats.codebooks.interface import CodebookFormat
from kmassets.formats.raw_arrays import create_member, read_member, write_member
from kmassets.formats.unpacking import open_member
from kmassets.formats.untrusted import parsing

VERSION = 1
_CONTENTS = "codebook.json"


class _LazySpeakers(Mapping[str, Codebook]):
    """Loads a speaker each time it is asked for. The file stays open, so replacing it cannot mix two fits."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, names: list[str]) -> None:
        self._path = path
        self._archive = archive
        self._numbers = {name: number for number, name in enumerate(names)}

    def __getitem__(self, name: str) -> Codebook:
        folder = _speaker_folder(self._numbers[name])
        with parsing(self._path, f"the codebook of speaker {name}"):
            return _read_model(self._archive, folder)

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


def _speaker_folder(number: int) -> str:
    return f"speakers/{number}/"  # Not the name, which may hold anything.


def is_ours(archive: zipfile.ZipFile) -> bool:
    """Whether the zip is a codebook in this format."""
    return _CONTENTS in archive.NameToInfo


def read(path: Path) -> Codebook | SpeakerCodebooks:
    """Read one model, or open a file of speakers."""
    archive = zipfile.ZipFile(path)  # It closes itself when the last reference goes.
    if not is_ours(archive):
        raise ValueError(f"it is a zip without {_CONTENTS}, so not a codebook of ours; save centroids as .npy")
    contents = _read_json(archive, _CONTENTS)
    if contents["version"] > VERSION:
        cause = f"the codebook has format version {contents['version']}, and this kmassets reads up to {VERSION}"
        raise InputError(path, cause, "Upgrade kmassets")
    match contents["speakers"]:
        case None:
            with archive:
                return _read_model(archive, "")
        case [_, *_] as names if all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
            return _LazySpeakers(path, archive, list(names))
        case _:
            raise ValueError("its list of speakers is malformed")


def _read_json(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    with open_member(archive, name) as stream:
        return dict(json.loads(stream.read(MAX_LINE_BYTES)))


def _read_model(archive: zipfile.ZipFile, folder: str) -> Codebook:
    facts = _read_json(archive, f"{folder}model.json")
    centroids = checked_centroids(read_member(archive, f"{folder}centroids"))
    if facts["apply"] not in get_args(Normalisation):
        raise ValueError(f"its normalisation {facts['apply']!r} is unknown")
    moments = None
    if facts["moments"] is not None:
        mean, variance = (read_member(archive, folder + name).astype(np.float64) for name in ("mean", "variance"))
        if not mean.shape == variance.shape == centroids.shape[1:] or not np.isfinite([mean, variance]).all():
            raise ValueError("its mean and variance do not suit its centroids")
        count = facts["moments"]["count"]
        moments = Moments(None if count is None else float(count), mean, variance)
    elif facts["apply"] == "global":
        raise ValueError("it fits normalised frames but lacks their mean and variance")
    kind = checked_kind(facts["front_end"], facts["options"], facts["rate"])
    return Codebook(centroids, kind, facts["apply"], moments, dict(facts["fit"]))


def _write_json(archive: zipfile.ZipFile, name: str, content: dict[str, Any]) -> None:
    with create_member(archive, name) as stream:
        stream.write(json.dumps(content, sort_keys=True).encode())


def _write_model(archive: zipfile.ZipFile, folder: str, model: Codebook) -> None:
    kind, moments = model.kind, model.moments
    facts = {
        "front_end": kind.front_end,
        "options": dict(kind.options),
        "rate": None if kind.rate is None else float(kind.rate),
        "apply": model.apply,
        "moments": None if moments is None else {"count": None if moments.count is None else float(moments.count)},
        "fit": dict(model.fit),
    }
    _write_json(archive, f"{folder}model.json", facts)
    write_member(archive, f"{folder}centroids", model.centroids)
    if moments is not None:
        write_member(archive, f"{folder}mean", moments.mean)
        write_member(archive, f"{folder}variance", moments.variance)


def _dump_model(file: IO[bytes], model: Codebook) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        _write_model(archive, "", model)
        _write_json(archive, _CONTENTS, {"version": VERSION, "speakers": None})


def _dump_speakers(file: IO[bytes], speakers: Iterable[tuple[str, Codebook]]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        names = []
        for number, (name, model) in enumerate(speakers):
            _write_model(archive, _speaker_folder(number), model)
            names.append(name)
        _write_json(archive, _CONTENTS, {"version": VERSION, "speakers": names})


FORMAT = CodebookFormat("npz", (".npz",), _dump_model, _dump_speakers, keeps_transform=True, keeps_float64=True)
