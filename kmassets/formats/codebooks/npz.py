"""Our own ``codebook.npz``: arrays and JSON, no pickle. docs/codebook-formats.md gives the layout."""

import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, get_args

import numpy as np

from kmassets.core.arrays import MAX_LINE_BYTES, Matrix
from kmassets.core.codebook import Codebook, FrameKind, Normalisation, SpeakerCodebooks, stream_names, stream_place
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.formats.codebooks.fields import checked_centroids, checked_kind
from kmassets.formats.codebooks.interface import CodebookFormat
from kmassets.formats.raw_arrays import create_member, read_member, write_member
from kmassets.formats.unpacking import open_member
from kmassets.formats.untrusted import parsing

VERSION = 2
"""That of a file of several streams. Any other file is still of version 1."""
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
    kind = checked_kind(facts["front_end"], facts["options"], facts["rate"])
    several = _read_streams(archive, facts["streams"], kind) if "streams" in facts and not folder else {}
    centroids = (
        next(iter(several.values())) if several else checked_centroids(read_member(archive, f"{folder}centroids"))
    )
    model = Codebook(centroids, kind, facts["apply"], None, dict(facts["fit"]), several)
    if facts["apply"] not in get_args(Normalisation):
        raise ValueError(f"its normalisation {facts['apply']!r} is unknown")
    moments = None
    if facts["moments"] is not None:
        mean, variance = (read_member(archive, folder + name).astype(np.float64) for name in ("mean", "variance"))
        if not mean.shape == variance.shape == (model.dim,) or not np.isfinite([mean, variance]).all():
            raise ValueError("its mean and variance do not suit its centroids")
        count = facts["moments"]["count"]
        moments = Moments(None if count is None else float(count), mean, variance)
    elif facts["apply"] == "global":
        raise ValueError("it fits normalised frames but lacks their mean and variance")
    return replace(model, moments=moments)


def _read_streams(archive: zipfile.ZipFile, names: list[str], kind: FrameKind) -> dict[str, Matrix]:
    layers = tuple(dict.fromkeys(stream_place(str(name))[0] for name in names))
    expected = stream_names(layers, len(names) // len(layers)) if len(names) > 1 else [["two or more"]]
    if names != [name for steps in expected for name in steps] or (len(layers) > 1 and layers != kind.layers):
        raise ValueError("its list of streams is malformed")
    several = {name: checked_centroids(read_member(archive, f"streams/{name}")) for name in names}
    if len({centroids.shape[1] for centroids in several.values()}) > 1:
        raise ValueError("its streams differ in width")
    return several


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
    _write_json(archive, f"{folder}model.json", facts | ({"streams": list(model.several)} if model.several else {}))
    members = {f"streams/{name}": centroids for name, centroids in model.several.items()}
    for name, centroids in (members or {"centroids": model.centroids}).items():
        write_member(archive, folder + name, centroids)
    if moments is not None:
        write_member(archive, f"{folder}mean", moments.mean)
        write_member(archive, f"{folder}variance", moments.variance)


def _dump_model(file: IO[bytes], model: Codebook) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        _write_model(archive, "", model)
        _write_json(archive, _CONTENTS, {"version": VERSION if model.several else 1, "speakers": None})


def _dump_speakers(file: IO[bytes], speakers: Iterable[tuple[str, Codebook]]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        names = []
        for number, (name, model) in enumerate(speakers):
            _write_model(archive, _speaker_folder(number), model)
            names.append(name)
        _write_json(archive, _CONTENTS, {"version": 1, "speakers": names})


FORMAT = CodebookFormat(
    "npz", (".npz",), _dump_model, _dump_speakers, keeps_transform=True, keeps_float64=True, keeps_streams=True
)
