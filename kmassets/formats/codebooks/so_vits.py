"""so-vits-svc's ``kmeans_{k}.pt``: each speaker's k-means attributes, in ``torch.save``'s file. Needs no torch."""

import zipfile
from collections.abc import Iterable
from typing import IO

from kmassets.core.codebook import Codebook, SpeakerCodebooks
from kmassets.core.inert_pickle import Record
from kmassets.formats.codebooks.fields import model_from_attributes, pickled_attributes
from kmassets.formats.codebooks.interface import CodebookFormat
from kmassets.formats.pickled_tensors import ToArray
from kmassets.formats.portable_pickle import Items, dump
from kmassets.formats.raw_arrays import create_member

COPIES_WHEN_READ = 2
"""The file is read whole, and every centroid is held as the pickle's bytes and as an array."""


def to_speakers(value: object, to_array: ToArray) -> SpeakerCodebooks | None:
    """The speakers in an inert pickle, or None if it is something else."""
    table = value.entries if isinstance(value, Record) else value
    if not isinstance(table, dict):
        return None
    lacking = [name for name, entry in table.items() if not (isinstance(entry, dict) and "cluster_centers_" in entry)]
    if len(lacking) == len(table):
        return None
    if not all(isinstance(name, str) for name in table):
        raise ValueError("its speakers are not named by text")
    if lacking:
        raise ValueError(f"speaker {lacking[0]!r} has no cluster centres")
    # Names that share an entry share its model, or a small file could fill the memory.
    models: dict[int, Codebook] = {}
    for name, entry in table.items():
        if (key := id(entry["cluster_centers_"])) not in models:
            try:
                models[key] = model_from_attributes(entry, to_array)
            except ValueError as error:
                raise ValueError(f"for speaker {name!r}, {error}") from error
    return {name: models[id(entry["cluster_centers_"])] for name, entry in table.items()}


def _dump(file: IO[bytes], speakers: Iterable[tuple[str, Codebook]]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        with create_member(archive, "archive/data.pkl") as stream:
            dump(Items((name, pickled_attributes(model)) for name, model in speakers), stream)
        with create_member(archive, "archive/version") as stream:
            stream.write(b"3\n")


FORMAT = CodebookFormat("so-vits-svc", (".pt",), dump_speakers=_dump)
