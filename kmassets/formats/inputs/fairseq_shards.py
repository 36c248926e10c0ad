"""fairseq's ``{split}_{rank}_{nshard}.npy``, with the frames of each utterance counted in a ``.len``."""

import re
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.corpus import Stack, Stacks, shard_name
from kmassets.core.errors import InputError
from kmassets.formats.inputs.folders import Tree
from kmassets.formats.inputs.leftovers import models_among
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.npy import map_npy
from kmassets.formats.inputs.text_file import is_count, quoted, read_lines

_SHARD_FILE = re.compile(r"([^.].*)_(0|[1-9][0-9]*)_([1-9][0-9]*)\.(npy|len)")


def holds_shards(names: list[str], split: str) -> bool:
    """Whether a folder's files are shards. RVC's ``1_0_2.npy`` only look like them, and have no ``.len``."""
    return any(match[4] == "len" or match[1] == split for match in map(_SHARD_FILE.fullmatch, names) if match)


def read_shards(folder: Path, names: list[str], split: str, nshard: int | None) -> Stacks:
    """One set of a split's shards. Where only one set is begun, its ranks may be missing until they are opened."""
    files = [match for match in map(_SHARD_FILE.fullmatch, names) if match and int(match[2]) < int(match[3])]
    ranks: dict[int, set[int]] = defaultdict(set)
    for match in files:
        if match[1] == split and match[4] == "npy":
            ranks[int(match[3])].add(int(match[2]))
    if not ranks:
        others = ", ".join(sorted({match[1] for match in files if match[4] == "npy"})) or "none"
        remedy = "Choose with --split, or extract that split there"
        raise InputError(folder, f"has no shards of the split {split!r} (its splits: {others})", remedy)
    if nshard is None:
        nshard = next(iter(ranks)) if len(ranks) == 1 else _only_complete_set(folder, set(names), split, ranks)
    elif nshard not in ranks:
        cause = f"{split!r} is stored in {' and in '.join(map(str, sorted(ranks)))} shards, not in {nshard}"
        raise InputError(folder, cause, "Give the number that the files have")
    return Stacks(folder, nshard, _ShardSet(folder, split, nshard).open)


def note_other_arrays(stacks: Stacks, names: list[str], split: str, notes: Notes) -> None:
    """Count the arrays beside a set of shards, but for other splits' shards and for codebooks."""
    arrays, stale, strays = sorted(name for name in names if name.endswith(".npy") and name[0] != "."), [], []
    models, present = models_among(Tree(stacks.source), arrays, notes), set(names)
    for name in arrays:
        match = _SHARD_FILE.fullmatch(name)
        if match and match[1] == split:
            stale += [] if int(match[2]) < int(match[3]) == stacks.nshard else [name]
        elif name not in models and not (match and f"{name.removesuffix('.npy')}.len" in present):
            strays.append(name)
    notes.leave_out(stale, "shard", f"of {split!r} outside the set of {stacks.nshard}")
    notes.leave_out(strays, ".npy file", "beside the shards")


def open_stack(frames_path: Path, lengths_path: Path) -> Stack:
    """Map the frames, and check that the lengths account for every one."""
    frames = map_npy(frames_path)
    lengths = []
    for number, line in read_lines(lengths_path):
        if not is_count(line):
            raise InputError(lengths_path, f"{quoted(line)} is not a frame count", "Give one number a line", number)
        lengths.append(int(line))
    if sum(lengths) != len(frames):
        cause = f"the lengths add up to {sum(lengths):,} frames, but {frames_path.name} has {len(frames):,}"
        raise InputError(lengths_path, cause, "Dump this shard's features again")
    return Stack(frames, np.array(lengths, np.int64), (frames_path, lengths_path))


@dataclass(frozen=True)
class _ShardSet:
    folder: Path
    split: str
    nshard: int

    def open(self, rank: int) -> Stack:
        stem = shard_name(self.split, rank, self.nshard)
        paths = self.folder / f"{stem}.npy", self.folder / f"{stem}.len"
        for path in paths:
            if not path.exists():
                cause = f"rank {rank} of {self.nshard} is missing: there is no {path.name}"
                raise InputError(self.folder, cause, "Dump that rank's features, or copy them here")
        return open_stack(*paths)


def _only_complete_set(folder: Path, names: set[str], split: str, ranks: dict[int, set[int]]) -> int:
    def missing(nshard: int) -> list[int]:
        lacking = (
            r for r in range(nshard) if r not in ranks[nshard] or f"{shard_name(split, r, nshard)}.len" not in names
        )
        return list(islice(lacking, 1))

    gaps = {nshard: missing(nshard) for nshard in sorted(ranks)}
    complete = [nshard for nshard, gap in gaps.items() if not gap]
    if len(complete) == 1:
        return complete[0]
    if complete:
        cause = f"{split!r} is complete in {' and in '.join(map(str, complete))} shards"
        raise InputError(folder, cause, "Remove the stale set, or choose one with --shards")
    lacks = "; ".join(f"the set of {nshard} lacks rank {gap[0]}" for nshard, gap in gaps.items())
    raise InputError(folder, f"no set of {split!r} is complete: {lacks}", "Finish one, or choose it with --shards")


class ShardWriter:
    """Streams float32 frames to a shard, whose size is known only at the end."""

    def __init__(self, npy_path: Path, len_path: Path, dim: int) -> None:
        self._dim = int(dim)
        self._rows = self._rows_ended = 0
        with ExitStack() as files:
            self._frames = files.enter_context(npy_path.open("wb"))
            self._lengths = files.enter_context(len_path.open("wb"))
            self._write_header()
            self._files = files.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._files:
            if error_type is None:
                if self._rows != self._rows_ended:
                    raise ValueError("The last utterance was not ended.")
                self._frames.seek(0)
                self._write_header()

    def append(self, frames: Matrix) -> None:
        """Add (frames, dim) to the current utterance."""
        if frames.shape[1:] != (self._dim,):
            raise ValueError(f"Frames of shape {frames.shape} do not fit a shard of width {self._dim}.")
        self._frames.write(np.ascontiguousarray(frames, "<f4").data)
        self._rows += len(frames)

    def end_utterance(self) -> None:
        """Finish the current utterance, which may have no frames."""
        self._lengths.write(b"%d\n" % (self._rows - self._rows_ended))
        self._rows_ended = self._rows

    def _write_header(self) -> None:
        # numpy pads the header so that the first axis can grow in place.
        header = {"descr": "<f4", "fortran_order": False, "shape": (self._rows, self._dim)}
        np.lib.format.write_array_header_1_0(self._frames, header)
