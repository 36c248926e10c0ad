"""Decides what an input is, and hands it to that format's reader."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from kmassets.core.corpus import Corpus, Listing, Stacks
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import unreadable
from kmassets.formats.inputs import rvc, sovits
from kmassets.formats.inputs.fairseq_manifest import names_audio, read_manifest
from kmassets.formats.inputs.fairseq_shards import holds_shards, read_shards
from kmassets.formats.inputs.folders import (
    AUDIO_SUFFIXES,
    UNDECODABLE_SUFFIXES,
    Tree,
    audio_entries,
    undecodable,
    walk,
)
from kmassets.formats.inputs.json_lists import JSON_SUFFIXES, read_json_list, read_list_of_lists
from kmassets.formats.inputs.kaldi_audio import read_wav_scp
from kmassets.formats.inputs.kaldi_features import points_at_features, read_ark, read_feats_scp
from kmassets.formats.inputs.kaldi_tables import read_table
from kmassets.formats.inputs.listing import collect
from kmassets.formats.inputs.text_file import first_character, read_lines
from kmassets.formats.inputs.vectors import VECTOR_SUFFIXES, Rows, read_vectors

_SEE_DOCS = "Give audio, a list of audio or stored features, as docs/inputs.md describes them"


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A long list is millions of tuples and no cycles, and searching them for one takes up to half of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def read_corpus(
    source: Path,
    *,
    split: str = "train",
    audio: bool = False,
    root: Path | None = None,
    rows: Rows | None = None,
    nshard: int | None = None,
) -> Corpus:
    """List what a folder or file holds, without opening its audio or features.

    :param split: Which shards to take from a folder of fairseq shards.
    :param audio: Take the audio where there are stored features too, and refuse an input that has none.
    :param root: Where the relative paths of a list start. It replaces a manifest's root line.
    :param rows: The first row and the end (excluded, or None) to take from a file of vectors.
    :param nshard: Which set to take from a folder of fairseq shards. Other inputs ignore it.
    """
    source, root = _absolute(source), root and _absolute(root)
    try:
        if root and not root.is_dir():
            raise InputError(root, "the root is not a folder", "Give the folder where the list's paths start")
        source.stat()
        if source.is_dir():
            corpus = _read_folder(source, split, root, nshard, audio=audio)
        else:
            corpus = _read_file(source, root, rows)
    except OSError as error:
        raise unreadable(source, error) from error
    if audio and (isinstance(corpus, Stacks) or corpus.reader):
        raise InputError(source, "holds stored features and no audio", "Leave out the front end, or give the audio")
    if rows is not None and (source.suffix.lower() not in VECTOR_SUFFIXES or isinstance(corpus, Listing)):
        raise InputError(source, "is not a file of vectors, so it has no rows to choose", "Leave out the row range")
    return corpus


def count_stored_shards(source: Path, split: str, preferred: int | None) -> int | None:
    """How many ranks the input's own files fix, from their names alone. None if it can be cut in any number."""
    if source.suffix.lower() in VECTOR_SUFFIXES:
        return 1
    names = [path.name for path in source.iterdir()] if os.access(source, os.R_OK) and source.is_dir() else []
    if not holds_shards(names, split):
        return None
    return preferred if f"{split}_0_{preferred}.npy" in names else read_shards(source, names, split, None).nshard


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its name, which tells its format)


def _read_folder(folder: Path, split: str, root: Path | None, nshard: int | None, *, audio: bool) -> Corpus:
    names = [path.name for path in folder.iterdir()]
    if "feats.scp" in names and not (audio and "wav.scp" in names):
        return read_feats_scp(folder / "feats.scp", root)
    if "wav.scp" in names:
        return read_wav_scp(folder / "wav.scp", root)
    sharded = holds_shards(names, split)
    if sharded and not audio:
        return read_shards(folder, names, split, nshard)
    tree = walk(rvc.experiment_subfolder(folder, names, audio=audio))
    if sharded and not tree.ending_in(*AUDIO_SUFFIXES):
        return read_shards(folder, names, split, nshard)
    return _read_tree(tree, audio=audio)


def _read_tree(tree: Tree, *, audio: bool) -> Listing:
    has_audio = bool(tree.ending_in(*AUDIO_SUFFIXES, *UNDECODABLE_SUFFIXES))
    if not (audio and has_audio):
        if tree.ending_in(sovits.SUFFIX):
            return sovits.read_soft_files(tree)
        if files := rvc.feature_files(tree):
            return rvc.read_npy_files(tree, files)
    if not has_audio and not tree.problems:
        lists = tree.ending_in(".tsv", ".scp", ".ark", ".list", *JSON_SUFFIXES, *VECTOR_SUFFIXES[1:])
        remedy = f"Name the file that you mean, such as {lists[0]}" if lists else _SEE_DOCS
        raise InputError(tree.root, "holds no audio and no features of utterances", remedy)
    return collect(tree.root, audio_entries(tree), root=tree.root)


def _read_file(source: Path, root: Path | None, rows: Rows | None) -> Corpus:
    name = source.name.lower()
    if name.endswith(UNDECODABLE_SUFFIXES):
        raise undecodable(source)
    if name.endswith((*AUDIO_SUFFIXES, sovits.SUFFIX)):
        return replace(_read_tree(Tree(source.parent, [source.name], []), audio=False), source=source)
    if source.suffix.lower() in VECTOR_SUFFIXES:
        return read_vectors(source, rows)
    if name.removesuffix(".gz").endswith(VECTOR_SUFFIXES):
        raise InputError(source, "is compressed, and vectors are read where they lie", "Unpack it with gunzip")
    if name.endswith((".ark", ".ark.txt")):
        return read_ark(source)
    if ".scp" in name:
        return _read_scp(source, root)
    return _read_list(source, root)


def _read_scp(source: Path, root: Path | None) -> Listing:
    """The name decides where it can, since the first value may be a pipe, or audio inside an ark."""
    name, (_, _, value) = source.name.lower(), next(read_table(source), (0, "", "-"))
    if name.startswith("feats") or (not name.startswith("wav") and points_at_features(value)):
        return read_feats_scp(source, root)
    return read_wav_scp(source, root)


def _read_list(source: Path, root: Path | None) -> Listing:
    is_tsv = ".tsv" in source.name.lower()
    if source.name.lower().endswith(JSON_SUFFIXES) or (not is_tsv and first_character(source) == "{"):
        return read_json_list(source, root)
    opening = [line for _, line in islice(read_lines(source), 2)]
    if opening and opening[0].lower().endswith(JSON_SUFFIXES):
        return read_list_of_lists(source, root)
    if is_tsv or not opening or any(map(names_audio, opening)):
        return read_manifest(source, root)
    raise InputError(source, "is not a kind of input that kmassets knows", _SEE_DOCS)
