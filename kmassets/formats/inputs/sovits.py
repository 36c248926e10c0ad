"""so-vits-svc's features: beside each ``x.wav``, a (1, columns, frames) tensor in ``x.wav.soft.pt``."""

from collections.abc import Iterator
from io import BufferedReader

from kmassets.core import files
from kmassets.core.arrays import Matrix
from kmassets.core.corpus import Listing, Utterance
from kmassets.core.errors import InputError
from kmassets.core.torch_pickle import Tensor
from kmassets.formats.binary_file import open_binary
from kmassets.formats.inputs.folders import Tree
from kmassets.formats.inputs.leftovers import note_leftovers
from kmassets.formats.inputs.listing import Entry, collect, without_suffix
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.npy import check_width
from kmassets.formats.inputs.packed import Packed
from kmassets.formats.inputs.suffixes import SOUND_SUFFIXES
from kmassets.formats.torch_file import locate_tensor, read_tensor
from kmassets.formats.untrusted import parsing

SUFFIX = ".soft.pt"
_REMEDY = "Run so-vits-svc's preprocess_hubert_f0.py again"


class SoftReader:
    """Reads a tensor's values straight from its file."""

    def __init__(self) -> None:
        self._measured: dict[str, tuple[tuple[int, int], Tensor]] = {}
        """Finding the values takes longer than reading them, so it is done once for each state of a file."""

    def shape(self, utterance: Utterance) -> tuple[int, int]:
        """Give an utterance's frames and columns, without reading the values."""
        with open_binary(utterance.path) as file:
            _, columns, frames = self._locate(file).shape
        return frames, columns

    def read(self, utterance: Utterance) -> Matrix:
        """Read an utterance's tensor, and transpose it to (frames, columns)."""
        with open_binary(utterance.path) as file:
            return read_tensor(file, self._locate(file)).squeeze(0).T

    def _locate(self, file: BufferedReader) -> Tensor:
        status = files.stat(file.name)
        state, known = (status.st_size, status.st_mtime_ns), self._measured.get(file.name)
        if known and known[0] == state:
            return known[1]
        with parsing(file.name, "so-vits-svc's features"):
            tensor = locate_tensor(file)
        if len(tensor.shape) != 3 or tensor.shape[0] != 1:
            raise InputError(file.name, f"its shape is {tensor.shape}, not (1, columns, frames)", _REMEDY)
        check_width(file.name, tensor.shape[1])
        self._measured[file.name] = state, tensor
        return tensor


def read_soft_files(tree: Tree, notes: Notes) -> Listing:
    """List so-vits-svc's features under a folder. Audio that lacks them is a problem of the listing."""
    return collect(tree.root, _entries(tree, notes), root=tree.root, reader=SoftReader(), rate=50)


def _entries(tree: Tree, notes: Notes) -> Iterator[Entry]:
    files = tree.ending_in(SUFFIX)
    audio = Packed(file[: -len(SUFFIX)] for file in files)
    names = (without_suffix(name) if name.lower().endswith(SOUND_SUFFIXES) else name for name in audio)
    for entry in tree.entries(zip(names, files, strict=True)):
        # The speaker is the folder that holds the file, so that `dataset` means what `dataset/44k` does.
        if isinstance(entry, Utterance) and entry.speaker:
            yield entry._replace(speaker=entry.id.split("/")[-2])
        else:
            yield entry
    covered = set(audio)
    lacking = [file for file in tree.ending_in(*SOUND_SUFFIXES) if covered.isdisjoint((file, without_suffix(file)))]
    note_leftovers(tree, files, notes, settled=lacking)
    for file in lacking:
        yield InputError(tree.root / file, f"has no {SUFFIX} beside it", f"{_REMEDY}, or give --front-end")
