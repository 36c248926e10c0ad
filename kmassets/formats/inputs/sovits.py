"""so-vits-svc's features: beside each ``x.wav``, a (1, columns, frames) tensor in ``x.wav.soft.pt``."""

from collections.abc import Iterator

from kmassets.core.arrays import Matrix
from kmassets.core.corpus import Listing, Utterance
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import open_binary
from kmassets.formats.inputs.folders import AUDIO_SUFFIXES, Tree
from kmassets.formats.inputs.listing import Entry, collect, without_suffix
from kmassets.formats.inputs.npy import check_width

SUFFIX = ".soft.pt"
_REMEDY = "Run so-vits-svc's preprocess_hubert_f0.py again"


class SoftReader:
    """Loads tensors, and nothing else that a pickle may hold."""

    def shape(self, utterance: Utterance) -> tuple[int, int]:
        """From a memory map, so the values are not read."""
        frames, columns = _load(utterance.path, mapped=True).shape
        return frames, columns

    def read(self, utterance: Utterance) -> Matrix:
        """A transposed view of the tensor."""
        return _load(utterance.path, mapped=False)


def read_soft_files(tree: Tree) -> Listing:
    """The features under a folder."""
    return collect(tree.root, _entries(tree), root=tree.root, reader=SoftReader(), rate=50)


def _entries(tree: Tree) -> Iterator[Entry]:
    files = tree.ending_in(SUFFIX)
    audio = [file[: -len(SUFFIX)] for file in files]
    names = [without_suffix(name) if name.lower().endswith(AUDIO_SUFFIXES) else name for name in audio]
    yield from tree.entries(zip(names, files, strict=True))
    covered = set(audio)
    for file in tree.ending_in(*AUDIO_SUFFIXES):
        if file not in covered and without_suffix(file) not in covered:
            yield InputError(tree.root / file, f"has no {SUFFIX} beside it", f"{_REMEDY}, or give --front-end")


def _load(path: str, *, mapped: bool) -> Matrix:
    import torch

    with open_binary(path) as file:
        is_zip = file.read(2) == b"PK"  # Files from before torch 1.6 cannot be mapped.
    try:
        tensor = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped and is_zip)
        stored = tensor.untyped_storage().nbytes() // tensor.element_size()
        # A view may claim any size over a few stored values.
        if tensor.numel() > stored or not tensor.is_floating_point():
            raise TypeError  # noqa: TRY301
        values: Matrix = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()
    except Exception as error:  # torch has no error type of its own for a damaged file.
        raise InputError(path, "is damaged, or holds something other than one tensor of floats", _REMEDY) from error
    if values.ndim != 3 or len(values) != 1:
        raise InputError(path, f"its shape is {values.shape}, not (1, columns, frames)", _REMEDY)
    check_width(path, values.shape[1])
    return values.squeeze(0).T
