"""The files of a model, in a folder or on the Hugging Face hub. No code of the model's is ever run."""

import errno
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
_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR}


class _OfflineError(InputError):
    """The hub could not be asked for a file."""


class Checkpoint:
    """``name`` is an absolute folder or a hub name. ``revision`` is the folder's fingerprint or the hub's commit."""

    def __init__(self, model: str, revision: str | None = None) -> None:
        folder = os.path.expanduser(model)  # noqa: PTH111  Unlike Path's, these raise nothing for any name.
        self._is_local = os.path.isdir(folder)  # noqa: PTH112
        if os.path.isfile(folder):  # noqa: PTH113
            cause = "this is a file, and checkpoint files such as fairseq's are not read"
            raise InputError(model, cause, "Name the model in transformers' format: a hub name, or a folder")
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

    def _find(self, file: str, *, download: bool = True) -> Path | None:
        if self._is_local:
            return path if (path := Path(self.name, file)).is_file() else None
        hub = import_extra("huggingface_hub", extra="ssl")
        try:
            # The cache first, so that a later commit on the hub does not change a project's features.
            cached = hub.try_to_load_from_cache(self.name, file, revision=self.revision)
            if cached is not None or not download:
                return Path(cached) if isinstance(cached, str) else None
            return Path(hub.hf_hub_download(self.name, file, revision=self.revision))
        except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status == 404 and file != "config.json":
                return None
            raise self._not_downloaded(file, error, status) from error

    def _not_downloaded(self, file: str, error: Exception, status: int | None) -> InputError:
        if isinstance(error, import_extra("huggingface_hub.errors", extra="ssl").HFValidationError):
            return InputError(self.name, "this is neither a folder nor a name on the hub", "Check the path")
        if status in {401, 403, 404}:
            cause = f"this is not a folder, and the hub does not give its {file} at {self.revision} (HTTP {status})"
            return InputError(self.name, cause, "Check the name and the revision, and log in if the model is private")
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            cause = f"its {file} cannot be kept in the hub's cache ({error.strerror})"
            return InputError(self.name, cause, "Set HF_HOME to a folder that you can write to and that has room")
        cause = f"this is not a folder, its {file} is not cached, and downloading failed ({type(error).__name__})"
        return _OfflineError(self.name, cause, "Check the name, the revision, the connection and HF_HUB_OFFLINE")

    def _require(self, file: str) -> Path:
        if (path := self._find(file)) is None:
            raise InputError(self.name, f"the model has no {file}", "Name a model in transformers' format")
        return path

    def read_json(self, file: str) -> dict[str, Any] | None:
        """The object in one of the model's files, if it has that file. Offline, it has what the cache holds."""
        try:
            path = self._find(file)
        except _OfflineError:
            return None
        return _read_json(path) if path else None

    def _weight_files(self) -> list[Path]:
        for download in False, True:  # Any weights in the cache will do, without asking the hub for another format.
            for file in _WEIGHT_FILES:
                if path := self._find(file, download=download):
                    return [path]
                index = self._find(f"{file}.index.json", download=download)
                if index and isinstance(parts := _read_json(index).get("weight_map"), dict):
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


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(path, f"this cannot be read as a JSON object ({error})", "Copy it again") from error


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
