"""A model in a folder, in a checkpoint file or on the Hugging Face hub. No code of the model's is ever run."""

import errno
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from kmassets.core.errors import InputError, import_extra
from kmassets.frontends.encoder.checkpoint_files import Translated, translate
from kmassets.frontends.encoder.tensor_files import Arrays, opened

OWN_TYPES = ("hubert", "wav2vec2", "wavlm")
"""The models that our own network computes."""
PARTS = ("feature_extractor", "feature_projection", "layer_norm", "encoder")
"""The parts of a model that lie between the audio and its blocks' frames."""

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_PIECES, _PIECE_BYTES = 512, 2048
_MERGE = "Merge it into the model, as PEFT's merge_and_unload does, and save that in a new folder"
_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR}


class AbsentError(InputError):
    """The model is not to be had by that name."""


class _OfflineError(AbsentError):
    """The hub could not be asked for a file."""


class Checkpoint:
    """A model's settings and weights, read on demand. ``name`` is an absolute path or a hub name."""

    def __init__(self, model: str, revision: str | None = None, *, downloads: bool = True) -> None:
        path = os.path.expanduser(model)  # noqa: PTH111  Unlike Path's, these raise nothing for any name.
        self.name, self._commit, self._downloads = model, revision or "main", downloads
        self._folder = self._file = None
        self._translated: Translated | None = None
        if os.path.isdir(path):  # noqa: PTH112
            self.name = str(folder := Path(path).resolve())
            self._folder = folder
            if self._find("adapter_config.json"):
                raise InputError(self.name, "it holds a PEFT adapter, which would be left out", _MERGE)
        elif os.path.isfile(path):  # noqa: PTH113
            # A link keeps its name: in the hub's cache, it leads away from its config.json.
            self._folder = Path(path).parent.resolve()
            self.name = str(file := self._folder / Path(path).name)
            self._file, self._translated = file, translate(file)
        elif model.startswith((".", "~")) or Path(model).is_absolute() or model.endswith((".pt", ".pth")):
            raise AbsentError(model, "there is no such folder or file", "Check the path")
        if self._translated:
            self.config = self._translated.config
        elif self._file and not self._find("config.json"):
            cause = "it holds no settings of fairseq, s3prl or WavLM, and no config.json lies beside it"
            raise InputError(self.name, cause, "Name the checkpoint that training wrote, or a transformers folder")
        else:
            config = self._require("config.json")
            # The hub's cache keeps the files of a commit in a folder of that name.
            self.config, self._commit = _read_json(config), config.parent.name

    @property
    def is_local(self) -> bool:
        """Whether it is named by a path."""
        return self._folder is not None

    @property
    def config_name(self) -> str:
        """Where ``config`` comes from."""
        return self.name if self._translated else f"{self._folder or self.name}/config.json"

    @property
    def revision(self) -> str:
        """The hub's commit, or a fingerprint of the files."""
        return self._fingerprint(self.weight_files()) if self._folder else self._commit

    def has_revision(self, revision: str) -> bool:
        """Whether these files were known by that ``revision``, here or in another place."""
        commits = {self._commit}
        with suppress(OSError):  # Where `hf download --local-dir` notes the commit of each file.
            notes = (own.parent / f".cache/huggingface/download/{own.name}.metadata" for own in self.weight_files())
            commits.add(" ".join({note.read_text(errors="replace").partition("\n")[0] for note in notes}))
        if re.fullmatch("[0-9a-f]{40}", revision):
            return revision in commits
        return revision in map(self._fingerprint, self._containers(download=False))

    def _fingerprint(self, weights: list[Path]) -> str:
        return _fingerprint(weights if self._translated else [self._require("config.json"), *weights])

    def _find(self, file: str, *, download: bool = True) -> Path | None:
        if self._folder:
            return path if (path := self._folder / file).is_file() else None
        hub = import_extra("huggingface_hub", extra="ssl")
        try:
            # The cache first, so that a later commit on the hub does not change a project's features.
            cached = hub.try_to_load_from_cache(self.name, file, revision=self._commit)
            if cached is not None or not (download and self._downloads):
                return Path(cached) if isinstance(cached, str) else None
            return Path(hub.hf_hub_download(self.name, file, revision=self._commit))
        except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status == 404 and file != "config.json":
                return None
            raise self._not_downloaded(file, error, status) from error

    def _not_downloaded(self, file: str, error: Exception, status: int | None) -> InputError:
        if isinstance(error, import_extra("huggingface_hub.errors", extra="ssl").HFValidationError):
            return AbsentError(self.name, "this is no folder or file, and no name on the hub", "Check the path")
        if status in {401, 403, 404}:
            cause = (
                f"this is no folder or file, and the hub does not give its {file} at {self._commit} (HTTP {status})"
            )
            return AbsentError(self.name, cause, "Check the name and the revision, and log in if the model is private")
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            cause = f"its {file} cannot be kept in the hub's cache ({error.strerror})"
            return InputError(self.name, cause, "Set HF_HOME to a folder that you can write to and that has room")
        cause = f"this is no folder or file, its {file} is not cached, and downloading failed ({type(error).__name__})"
        return _OfflineError(self.name, cause, "Check the name, the revision, the connection and HF_HUB_OFFLINE")

    def _require(self, file: str) -> Path:
        if (path := self._find(file)) is None:
            raise InputError(self.name, f"the model has no {file}", "Name a model in transformers' format")
        return path

    def _optional_json(self, file: str) -> dict[str, Any] | None:
        """Read a file that a model need not have. Offline, it has only those in the cache."""
        try:
            path = self._find(file)
        except _OfflineError:
            return None
        return _read_json(path) if path else None

    @cached_property
    def audio(self) -> dict[str, Any]:
        """The options that its own files give for the waveform."""
        if self._translated:
            return self._translated.audio
        own = self._optional_json("preprocessor_config.json")
        if own is None:
            own = (self._optional_json("processor_config.json") or {}).get("feature_extractor")
        names = {"do_normalize": "normalize", "sampling_rate": "sample_rate"}
        options = {name: own[key] for key, name in names.items() if isinstance(own, dict) and key in own}
        # fairseq never normalises the audio of a model that normalises over time, though many hub folders say to.
        is_base = self.config.get("feat_extract_norm") == "group" and self.config["model_type"] in OWN_TYPES
        return options | ({"normalize": False} if is_base else {})

    def _containers(self, *, download: bool) -> Iterator[list[Path]]:
        """The files of each form in which the weights are there."""
        if self._file:
            yield [self._file]
            return
        for file in _WEIGHT_FILES:
            if path := self._find(file, download=download):
                yield [path]
            index = self._find(f"{file}.index.json", download=download)
            if index and isinstance(parts := _read_json(index).get("weight_map"), dict):
                yield [self._require(part) for part in sorted({Path(str(part)).name for part in parts.values()})]

    def weight_files(self) -> list[Path]:
        """The files that hold the weights, downloaded if need be."""
        for download in False, True:  # Any weights in the cache will do, without asking the hub for another format.
            if files := next(self._containers(download=download), None):
                return files
        raise InputError(self.name, "the model has no weights", f"It needs {' or '.join(_WEIGHT_FILES)}")

    @cached_property
    def arrays(self) -> Arrays:
        """The weights of ``PARTS`` and of ``final_proj``, by their ``plain_name``."""
        stored = self._translated.arrays if self._translated else {}
        for path in () if self._translated else self.weight_files():
            stored |= _read_arrays(path)
        own = str(self.config.get("model_type"))  # A model with a head keeps the encoder under one of these.
        prefix = rf"^({re.escape(own)}|{re.escape(own.replace('-', '_'))}|model)\."
        named = {plain_name(re.sub(prefix, "", name)): array for name, array in stored.items()}
        if lora := next((name for name in named if "lora_" in name and "decoder" not in name), None):
            raise InputError(self.name, f"it holds LoRA weights ({lora}), which would be left out", _MERGE)
        return {name: array for name, array in named.items() if name.partition(".")[0] in {*PARTS, "final_proj"}}


def plain_name(name: str) -> str:
    """A tensor's name, with the older of torch's two spellings for the halves of a weight norm."""
    return name.replace("parametrizations.weight.original0", "weight_g").replace(
        "parametrizations.weight.original1", "weight_v"
    )


def _read_arrays(path: Path) -> Arrays:
    with opened(path) as file:
        return file.arrays(file.content)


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
