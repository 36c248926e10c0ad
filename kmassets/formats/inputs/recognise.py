"""Decides what an input is, and hands it to that format's reader."""

import stat
from dataclasses import replace
from itertools import islice
from pathlib import Path

from kmassets.core import files
from kmassets.core.corpus import Corpus, Listing, Stacks
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import unreadable
from kmassets.formats.inputs import rvc, sovits
from kmassets.formats.inputs.audio_folders import read_audio_files
from kmassets.formats.inputs.column_names import NAME_THE_COLUMN, AudioColumn
from kmassets.formats.inputs.containers import is_container, read_container_folder, read_containers
from kmassets.formats.inputs.fairseq_manifest import names_audio, read_manifest
from kmassets.formats.inputs.fairseq_shards import holds_shards, note_other_arrays, read_shards
from kmassets.formats.inputs.folders import Tree, walk
from kmassets.formats.inputs.header_tables import header_of, read_header_table
from kmassets.formats.inputs.json_lists import JSON_SUFFIXES, read_json_lists
from kmassets.formats.inputs.kaldi_audio import read_data_folder, read_wav_scp
from kmassets.formats.inputs.kaldi_features import points_at_features, read_ark, read_feats_scp
from kmassets.formats.inputs.kaldi_tables import read_table
from kmassets.formats.inputs.leftovers import models_among, note_audio_beside, note_leftovers, note_unlisted
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.patterns import expanded, is_pattern, listed_files
from kmassets.formats.inputs.suffixes import AUDIO_SUFFIXES, CONTAINER_SUFFIXES, HEADERLESS_SUFFIXES
from kmassets.formats.inputs.text_file import first_character, read_lines
from kmassets.formats.inputs.vectors import VECTOR_SUFFIXES, Rows, read_vectors

_SEE_DOCS = "Give audio, a list of audio or stored features, as docs/inputs.md describes them"


def read_corpus(
    source: Path,
    *,
    split: str = "train",
    audio: bool = False,
    root: Path | None = None,
    rows: Rows | None = None,
    nshard: int | None = None,
    audio_column: str | None = None,
) -> Corpus:
    """List what a folder or file holds, without opening its audio or features.

    :param split: Which shards to take from a folder of fairseq shards, or of a Hugging Face data set.
    :param audio: Take the audio where there are stored features too, and refuse an input that has none.
    :param root: Where the relative paths of a list start. It replaces a manifest's root line.
    :param rows: The first row and the end (excluded, or None) to take from a file of vectors.
    :param nshard: Which set to take from a folder of fairseq shards. Other inputs ignore it.
    :param audio_column: The column of a table that holds or names the audio.
    """
    source, root = files.absolute(source), root and files.absolute(root)
    notes, choice = Notes(), AudioColumn(audio_column)
    notes.depend_on([source, root] if root else [source])
    try:
        if root and not root.is_dir():
            raise InputError(root, "the root is not a folder", "Give the folder where the list's paths start")
        if is_pattern(source):
            corpus: Corpus = _read_several(source, list(expanded(str(source), notes)), root, choice, notes)
        elif stat.S_ISDIR(files.stat(source).st_mode):
            corpus = _read_folder(source, split, root, nshard, choice, notes, audio=audio)
        else:
            corpus = _read_file(source, root, rows, choice, notes)
    except OSError as error:
        raise unreadable(source, error) from error
    if audio_column is not None and not choice.was_asked:
        raise InputError(source, "is not a table with a header, so it has no columns", "Leave out the audio column")
    if audio and (isinstance(corpus, Stacks) or corpus.reader):
        raise InputError(source, "holds stored features and no audio", "Leave out the front end, or give the audio")
    if rows is not None and (source.suffix.lower() not in VECTOR_SUFFIXES or isinstance(corpus, Listing)):
        raise InputError(source, "is not a file of vectors, so it has no rows to choose", "Leave out the row range")
    if isinstance(corpus, Stacks):
        return replace(corpus, left_out=notes.left_out)
    return replace(corpus, left_out=notes.left_out, read_from=notes.read_from)


def count_stored_shards(source: Path, split: str, preferred: int | None) -> int | None:
    """How many ranks the input's own files fix, from their names alone. None if it can be cut in any number."""
    if source.suffix.lower() in VECTOR_SUFFIXES:
        return 1
    try:
        names = files.names_in(source)
    except OSError:  # It is a file, or listing it will say what is wrong.
        return None
    if not holds_shards(names, split):
        return None
    return preferred if f"{split}_0_{preferred}.npy" in names else read_shards(source, names, split, None).nshard


def _read_folder(
    folder: Path, split: str, root: Path | None, nshard: int | None, choice: AudioColumn, notes: Notes, *, audio: bool
) -> Corpus:
    names = files.names_in(folder)
    if "feats.scp" in names and not (audio and "wav.scp" in names):
        if "wav.scp" not in names:
            note_audio_beside(folder, notes, "feats.scp")
        return read_feats_scp(folder / "feats.scp", root, notes)
    if "wav.scp" in names:
        return read_data_folder(folder, root, notes)
    sharded = holds_shards(names, split)
    if not sharded or audio:
        part = rvc.experiment_subfolder(folder, names, audio=audio)
        if not sharded:
            names.clear()  # The tree holds them in far less memory.
        tree = walk(part, notes)
        if not sharded and _holds_only_containers(tree, notes, audio=audio):
            return read_container_folder(tree, split, root, choice, notes)
        if not sharded or tree.ending_in(*AUDIO_SUFFIXES):
            listing = _read_tree(tree, notes, audio=audio)
            if tree.root != folder:
                note_unlisted(folder, tree.files, notes, f"with nothing of the same name in {tree.root.name}")
            return listing
    stacks = read_shards(folder, names, split, nshard)
    note_other_arrays(stacks, names, split, notes)
    note_audio_beside(folder, notes, "the shards")
    return stacks


def _holds_only_containers(tree: Tree, notes: Notes, *, audio: bool) -> bool:
    """Whether a folder has archives and no loose utterances, which would as a rule have been unpacked from them."""
    if not tree.by_suffix.keys().isdisjoint(AUDIO_SUFFIXES) or not tree.ending_in(*CONTAINER_SUFFIXES):
        return False
    arrays = tree.ending_in(".npy")
    return audio or not (tree.ending_in(sovits.SUFFIX) or len(arrays) > len(models_among(tree, arrays, notes)))


def _read_tree(tree: Tree, notes: Notes, *, audio: bool) -> Listing:
    has_audio = not tree.by_suffix.keys().isdisjoint(AUDIO_SUFFIXES)
    if not (audio and has_audio):
        if tree.ending_in(sovits.SUFFIX):
            return sovits.read_soft_files(tree, notes)
        if listing := rvc.read_npy_files(tree, notes):
            return listing
    if not has_audio and not tree.problems:
        raise _no_utterances(tree)
    return read_audio_files(tree, notes)


def _no_utterances(tree: Tree) -> InputError:
    """Make the error for a folder without utterances, which says what it holds instead."""
    note_leftovers(tree, [], notes := Notes())
    found = "; ".join(f"{what}, such as {examples[0]}" for what, examples in notes.left_out)
    lists = tree.ending_in(".tsv", ".csv", ".scp", ".ark", ".list", *JSON_SUFFIXES, *VECTOR_SUFFIXES[1:])
    remedy = f"Name the file that you mean, such as {lists[0]}" if lists else _SEE_DOCS
    return InputError(tree.root, f"holds no audio and no features of utterances{found and f', only {found}'}", remedy)


def _read_file(source: Path, root: Path | None, rows: Rows | None, choice: AudioColumn, notes: Notes) -> Corpus:
    name = source.name.lower()
    if is_container(name):
        return read_containers(source, [str(source)], root, choice, notes)
    if name.endswith(HEADERLESS_SUFFIXES):
        raise InputError(source, "has no header to give its sample rate", "Convert it to WAV or FLAC")
    if name.endswith((*AUDIO_SUFFIXES, sovits.SUFFIX)):
        return replace(_read_tree(Tree(source.parent, [source.name]), notes, audio=False), source=source)
    if source.suffix.lower() in VECTOR_SUFFIXES:
        return read_vectors(source, rows)
    if name.removesuffix(".gz").endswith(VECTOR_SUFFIXES):
        raise InputError(source, "is compressed, and vectors are read where they lie", "Unpack it with gunzip")
    if name.endswith((".ark", ".ark.txt")):
        return read_ark(source, notes)
    if ".scp" in name:
        return _read_scp(source, root, notes)
    return _read_list(source, root, choice, notes)


def _read_scp(source: Path, root: Path | None, notes: Notes) -> Listing:
    """Read an scp as features or as audio. Its name decides if it can, since a pipe or an ark may hold either."""
    name, (_, _, value) = source.name.lower(), next(read_table(source), (0, "", "-"))
    if name.startswith("feats") or (not name.startswith("wav") and points_at_features(value)):
        return read_feats_scp(source, root, notes)
    return read_wav_scp(source, root, notes)


def _read_list(source: Path, root: Path | None, choice: AudioColumn, notes: Notes) -> Listing:
    is_tsv = ".tsv" in source.name.lower()
    opening = [] if source.name.lower().endswith(JSON_SUFFIXES) else [own for _, own in islice(read_lines(source), 2)]
    if opening and opening[0].lower().endswith(CONTAINER_SUFFIXES + JSON_SUFFIXES) and not names_audio(opening[-1]):
        return _read_several(source, list(listed_files(ListFile(source, root, notes))), root, choice, notes)
    if source.name.lower().endswith(JSON_SUFFIXES) or (not is_tsv and first_character(source) == "{"):
        return read_json_lists(source, [str(source)], root, choice, notes)
    if header := header_of(source, root, choice, notes):
        return read_header_table(source, header, root, choice, notes)
    if is_tsv or not opening or any(map(names_audio, opening)):
        return read_manifest(source, root, notes)
    if ".csv" in source.name.lower():
        raise InputError(source, "has no header with a column of audio files below it", NAME_THE_COLUMN)
    raise InputError(source, "is not a kind of input that kmassets knows", _SEE_DOCS)


def _read_several(
    source: Path, paths: list[str | InputError], root: Path | None, choice: AudioColumn, notes: Notes
) -> Listing:
    """The files that a pattern or a list stands for. The first says what they are."""
    first = next((path for path in paths if isinstance(path, str)), ".tar")
    if first.lower().endswith(JSON_SUFFIXES):
        return read_json_lists(source, paths, root, choice, notes)
    if not is_container(first):
        remedy = "For audio, give the folder. A pattern can stand only for tar, Parquet, Arrow or JSON files"
        raise InputError(source, "cannot be read (No such file or directory)", remedy)
    return read_containers(source, paths, root, choice, notes)
