"""The files of a model, in a folder or on the Hugging Face hub. No code of the model's is ever run."""

import hashlib
import json
import os
import pickle
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmassets.core.errors import InputError, import_extra

if TYPE_CHECKING:
    from torch import Tensor

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_PIECES, _PIECE_BYTES = 512, 2048  # In a Base model, that is three pieces or more of every transformer matrix.


class Checkpoint:
    """``name`` is an absolute folder or a hub name. ``revision`` is the folder's fingerprint or the hub's commit."""

    def __init__(self, model: str, revision: str | None = None) -> None:
        folder = os.path.expanduser(model)  # noqa: PTH111  Unlike Path's, these two raise nothing for any name.
        self._is_local = os.path.isdir(folder)  # noqa: PTH112
        if not self._is_local and (model.startswith((".", "~")) or Path(model).is_absolute()):
            raise InputError(model, "there is no such folder", "Name the folder that holds config.json")
        self.name = str(Path(folder).resolve()) if self._is_local else model
        self.revision = revision or "main"
        config = self._require("config.json")
        # The hub's cache keeps the files of a commit in a folder of that name.
        self.revision = _fingerprint([config, *self._weight_files()]) if self._is_local else config.parent.name
        if self._is_local and revision not in {None, self.revision}:
            cause = f"the model is now revision {self.revision}, not {revision}"
            raise InputError(self.name, cause, "Put the earlier model back, or make the features and codebook again")

    def _find(self, file: str) -> Path | None:
        if self._is_local:
            return path if (path := Path(self.name, file)).is_file() else None
        hub = import_extra("huggingface_hub", extra="ssl")
        try:
            # The cache first, so that a later commit on the hub does not change a project's features.
            cached = hub.try_to_load_from_cache(self.name, file, revision=self.revision)
            if cached is not None:
                return Path(cached) if isinstance(cached, str) else None
            return Path(hub.hf_hub_download(self.name, file, revision=self.revision))
        except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
            if getattr(getattr(error, "response", None), "status_code", None) == 404 and file != "config.json":
                return None
            cause = f"this is not a folder, and its {file} cannot be had from the hub ({type(error).__name__})"
            raise InputError(self.name, cause, "Check the name, the revision and the connection") from error

    def _require(self, file: str) -> Path:
        if (path := self._find(file)) is None:
            raise InputError(self.name, f"the model has no {file}", "Name a model in transformers' format")
        return path

    def read_json(self, file: str) -> dict[str, Any] | None:
        """The object in one of the model's files, if it has that file."""
        if (path := self._find(file)) is None:
            return None
        try:
            return dict(json.loads(path.read_text(encoding="utf-8-sig")))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise InputError(path, f"this cannot be read as a JSON object ({error})", "Copy it again") from error

    def _weight_files(self) -> list[Path]:
        for file in _WEIGHT_FILES:
            if path := self._find(file):
                return [path]
            if isinstance(parts := (self.read_json(f"{file}.index.json") or {}).get("weight_map"), dict):
                return [self._require(part) for part in sorted({Path(str(part)).name for part in parts.values()})]
        raise InputError(self.name, "the model has no weights", f"It needs {' or '.join(_WEIGHT_FILES)}")

    def read_weights(self) -> "dict[str, Tensor]":
        """Every tensor by name, memory-mapped where the format allows."""
        import torch

        safetensors = import_extra("safetensors", extra="ssl")
        load_file = import_extra("safetensors.torch", extra="ssl").load_file
        unreadable = (
            safetensors.SafetensorError,
            pickle.UnpicklingError,
            OSError,
            EOFError,
            RuntimeError,
            LookupError,
        )
        weights: dict[str, Tensor] = {}
        for path in self._weight_files():
            try:
                if path.suffix == ".safetensors":
                    weights |= load_file(path)
                else:
                    weights |= torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
            except (*unreadable, TypeError, ValueError) as error:
                raise InputError(path, "this is damaged, or holds more than tensors", "Copy it again") from error
        return weights


def _fingerprint(paths: list[Path]) -> str:
    """A hash of evenly spread pieces of the files: quick for gigabytes, and the same for a copy."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(size.to_bytes(8))
        try:
            with path.open("rb", buffering=0) as file:
                for start in range(0, size, max(_PIECE_BYTES, size // _PIECES)):
                    file.seek(start)
                    digest.update(file.read(_PIECE_BYTES))
        except OSError as error:
            raise InputError(path, f"the file cannot be read ({error.strerror})", "Check its permissions") from error
    return digest.hexdigest()[:16]
