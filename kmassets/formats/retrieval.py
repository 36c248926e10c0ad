"""The retrieval indexes of RVC and so-vits-svc: a speaker's frames in lists, of which one is searched."""

import json
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from kmassets.core.arrays import MAX_LINE_BYTES, Int64s, Labels, Matrix
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import read_head
from kmassets.formats.faiss_index import encode_ivf, ivf_size
from kmassets.formats.portable_pickle import Call, Items, Streamed, array_of, dump
from kmassets.formats.untrusted import parsing

MAX_INDEX_ROWS = 200_000
"""With more rows than this, both tools index ``REPLACEMENT_CENTRES`` cluster centres instead."""
REPLACEMENT_CENTRES = 10_000
NEIGHBOURS = 8
"""How many rows both tools ask of the one list that they search. A shorter list answers with id -1."""
SO_VITS_INDEX_NAME = "feature_and_index.pkl"

Fit = Callable[[Matrix, int], Matrix]
"""(rows, k) to at most k centroids."""
Assign = Callable[[Matrix, Matrix], Labels]
"""(rows, centroids) to the nearest centroid of each row."""

_RVC_VERSIONS = {256: "v1", 768: "v2"}


def count_lists(n_rows: int) -> int:
    """How many lists both tools give an index of this size."""
    return max(1, min(int(16 * math.sqrt(n_rows)), n_rows // 39))


def rvc_index_name(n_rows: int, experiment: str, dim: int) -> str:
    """The file name under which RVC finds an experiment's index."""
    if dim not in _RVC_VERSIONS:
        raise InputError(
            experiment,
            f"the frames have {dim} columns, and RVC takes 256 (v1) or 768 (v2)",
            "Give the experiment's 3_feature256 or 3_feature768 folder",
        )
    if "trained" in experiment.lower():
        raise InputError(experiment, "RVC skips an index with 'trained' in its name", "Rename the experiment")
    if re.search(r"[/\\\0]", experiment):
        raise InputError(experiment, "the experiment's name cannot be part of a file name", "Leave out the slashes")
    return f"added_IVF{count_lists(n_rows)}_Flat_nprobe_1_{experiment}_{_RVC_VERSIONS[dim]}.index"


def check_rvc_name(path: Path, dim: int) -> None:
    """Refuse a name of RVC's own style that states the other version."""
    stated = re.search(r"_Flat_nprobe_.*_(v[12])\.index$", path.name)
    if stated and stated[1] != _RVC_VERSIONS.get(dim):
        cause = f"the name says {stated[1]}, and the frames have {dim} columns, where v1 has 256 and v2 has 768"
        raise InputError(path, cause, "Give that version's features, or a folder as the output")


def write_rvc_index(path: Path, rows: Matrix, *, fit: Fit, assign: Assign) -> None:
    """Write the index of one speaker's rows, as ``faiss.write_index`` would."""
    parts = encode_ivf(*_divide(rows, fit, assign))
    with path.open("wb") as file:
        file.writelines(parts)


def write_so_vits_index(
    path: Path, rows_by_speaker_number: Iterable[tuple[int, Matrix]], *, fit: Fit, assign: Assign
) -> None:
    """Write ``feature_and_index.pkl``, holding one speaker in memory at a time."""

    def pickled_index(rows: Matrix) -> Call:
        # A pickled index would name this machine's build of faiss, such as faiss.swigfaiss_avx512.
        rows, centroids, lists = _divide(rows, fit, assign)
        content = Streamed(ivf_size(rows, centroids), encode_ivf(rows, centroids, lists))
        return Call("faiss", "deserialize_index", (array_of((content.size,), "|u1", content),))

    with path.open("wb") as file:
        dump(Items((int(number), pickled_index(rows)) for number, rows in rows_by_speaker_number), file)


def _divide(rows: Matrix, fit: Fit, assign: Assign) -> tuple[Matrix, Matrix, Int64s]:
    """The rows in float32, the centroids of the lists, and each row's list."""
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(rows, dtype=np.float32)
    if not rows.size:
        raise InputError("retrieval index", "a speaker has no frames", "Add features, or leave the speaker out")
    if not np.isfinite([rows.min(), rows.max()]).all():
        raise InputError("retrieval index", "a frame is not finite in float32", "Extract the features again")
    centroids = np.asarray(fit(rows, count_lists(len(rows))), dtype=np.float32)
    return rows, *_dissolve_short_lists(rows, centroids, assign)


def _dissolve_short_lists(rows: Matrix, centroids: Matrix, assign: Assign) -> tuple[Matrix, Int64s]:
    """Drop the centroids of lists too short to search, shortest first. Every row stays in its nearest list."""
    lists = assign(rows, centroids).astype(np.int64)
    while True:
        sizes = np.bincount(lists, minlength=len(centroids))
        kept = sizes > sizes.min()
        if sizes.min() >= NEIGHBOURS or not kept.any():
            return centroids, lists
        orphans = ~kept[lists]
        centroids, lists = centroids[kept], (np.cumsum(kept) - 1)[lists]
        if orphans.any():
            lists[orphans] = assign(rows[orphans], centroids)


def read_speaker_numbers(config_json: Path) -> dict[str, int]:
    """The number of each speaker. so-vits-svc hands them out in no set order, so only its config knows them."""
    numbers = _read_config(config_json).get("spk")
    remedy = "Give the configs/config.json that so-vits-svc's preprocess_flist_config.py wrote"
    if not isinstance(numbers, dict) or not numbers:
        raise InputError(config_json, 'there is no "spk" table of speakers', remedy)
    names: dict[int, str] = {}
    for name, number in numbers.items():
        if type(number) is not int or not 0 <= number < 2**31:
            raise InputError(config_json, f"speaker {name!r} has {number!r} for a number", remedy)
        if names.setdefault(number, name) != name:
            raise InputError(config_json, f"speakers {names[number]!r} and {name!r} share number {number}", remedy)
    return numbers


def check_so_vits_width(config_json: Path, dim: int) -> None:
    """Refuse frames of another encoder than the voice model's, whose index would fail only when it is searched."""
    match _read_config(config_json):
        case {"model": {"ssl_dim": int(width)}} if width != dim:
            cause = f"its model takes frames of {width} columns (ssl_dim), and the features have {dim}"
            raise InputError(config_json, cause, "Extract the features with this config's speech_encoder")


def _read_config(config_json: Path) -> dict[str, Any]:
    with parsing(config_json, "a so-vits-svc config"):
        config = json.loads(read_head(config_json, MAX_LINE_BYTES).decode("utf-8-sig"))
    return config if isinstance(config, dict) else {}
