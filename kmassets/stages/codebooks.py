"""Codebook files: loading them with all that is known of them, and matching them to frames."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.core.model import FrameKind, Model, SpeakerModels
from kmassets.formats.codebooks import read_codebook
from kmassets.stages.shards.base import Shard, kind_facts, kind_from_facts
from kmassets.store.receipt import Facts, read_receipt


def load_codebook(path: Path) -> Model | SpeakerModels:
    """A bare array cannot name its front end, so its receipt does, while the file is as we wrote it."""
    codebook = read_codebook(path)
    if isinstance(codebook, Model) and codebook.kind == FrameKind():
        folder = path.absolute().parent
        for name in (path.name, "codebook.npz"):  # A project's exports share one receipt.
            receipt = read_receipt(folder, name)
            if receipt and receipt.facts.get("codebook") == codebook.id:
                return replace(codebook, kind=kind_from_facts(receipt.facts))
    return codebook


def load_model(path: Path) -> Model:
    """A file of one codebook."""
    model = load_codebook(path)
    if not isinstance(model, Model):
        raise InputError(path, "holds a codebook for each speaker", "Give a file of one codebook")
    return model


def model_facts(model: Model) -> Facts:
    """What a receipt says of a codebook."""
    k, dim = model.centroids.shape
    return kind_facts(model.kind) | {"codebook": model.id, "k": k, "dim": dim, "apply": model.apply, "fit": model.fit}


def require_match(model: Model, path: Path | str, shards: Sequence[Shard], dim: int | None = None) -> None:
    """Refuse frames of another width or front end than the codebook's. ``dim`` gives the width of audio's frames."""
    for shard in shards:
        ours, theirs = model.kind, shard.kind
        if ours.front_end and theirs.front_end and (difference := _difference(ours, theirs)):
            cause = f"was fitted to frames of {difference[0]}, and {shard.name} has frames of {difference[1]}"
            raise InputError(path, cause, "Use the codebook's front end, or fit one to these frames")
        shape = shard.shape[0], shard.shape[1] or dim
        if shape[0] and shape[1] != model.centroids.shape[1]:
            frames = shard.files[0] if dim is None else f"the front end {theirs.front_end}"
            cause = f"its centroids have the shape {model.centroids.shape}, and the frames of {frames} {shape}"
            transposed = shape[0] == model.centroids.shape[1]
            remedy = "Store the frames one to a row" if transposed else "Give a codebook fitted to this kind of frames"
            raise InputError(path, cause, remedy)


def _difference(ours: FrameKind, theirs: FrameKind) -> tuple[str, str] | None:
    """The first thing that tells two front ends apart. The seed of the dither does not."""
    if ours.front_end != theirs.front_end:
        return str(ours.front_end), str(theirs.front_end)
    for key in sorted((ours.options.keys() & theirs.options.keys()) - {"seed"}):
        if ours.options[key] != theirs.options[key]:
            return f"{key} = {ours.options[key]}", f"{key} = {theirs.options[key]}"
    return None
