"""Finds the label files in a folder."""

import re
from collections.abc import Iterable
from os import PathLike

from kmassets.core.errors import InputError
from kmassets.core.wording import named
from kmassets.formats.labels.km import dictionary_name

_LABELS = re.compile(r"([^.].*)\.km(\.gz)?")
_RANK = re.compile(r"(.+)_\d+_\d+\.(km|streams)")


def files_by_split(folder: str | PathLike[str], names: Iterable[str], only: str | None = None) -> dict[str, list[str]]:
    """Sort the ``names`` in a folder into each split's label files, one for each stream. Train comes first.

    :param only: the one split that is wanted.
    """
    names, splits, unmerged = sorted(names), dict[str, list[str]](), set[str]()
    for name in names:
        if rank := _RANK.fullmatch(name):
            unmerged.add(rank[1])
        elif found := _LABELS.fullmatch(name):
            split, dot, stream = found[1].rpartition(".")
            splits.setdefault(split if dot and dictionary_name(stream) in names else found[1], []).append(name)
    if lacking := [split for split in sorted(unmerged - splits.keys()) if only in {None, split}]:
        remedy = "Run `kmassets label` without --rank to merge them, or give the file of one rank"
        raise InputError(folder, f"has only ranks of {named(lacking)}", remedy)
    if not splits:
        remedy = "Give the output folder of `kmassets label`, which is out/labels in a project"
        raise InputError(folder, "holds no .km file", remedy)
    if only and only not in splits:
        raise InputError(folder, f"has no labels of {only}", f"Give one of its splits: {named(list(splits))}")
    return {split: splits[split] for split in sorted(splits, key="train".__ne__) if only in {None, split}}
