"""IO managers for arrays, tensors and estimators."""

import uuid
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

import dagster as dg
import numpy as np
from pydantic import PrivateAttr

from kmassets.api.codebook import Codebook
from kmassets.core.errors import InputError, KmassetsError
from kmassets.orchestration.metadata import VALUES
from kmassets.orchestration.visit import failure, visit_of
from kmassets.orchestration.wiring import is_part, ranks_of
from kmassets.project import graph
from kmassets.project.project import Project
from kmassets.project.run import Ranks, Run
from kmassets.store.atomic import replacing

PROJECT = "kmassets/project"
"""In the metadata of a project's own assets, its file."""


class FileIOManager(dg.ConfigurableIOManager):
    """Keeps a value in ``base_dir/KEY``, or ``base_dir/KEY/PARTITION``. A file appears whole or not at all.

    Several partitions are stored from, and loaded as, a dict by partition key.
    A project's own assets have put their files in place already, and load as the results of the Python API.
    """

    base_dir: str
    suffix: ClassVar[str]
    _run_id: str | None = PrivateAttr(None)

    @abstractmethod
    def dump(self, value: object, path: Path) -> None:
        """Write one value."""

    @abstractmethod
    def load(self, path: Path) -> object:
        """Read one value."""

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        """Note the run, so that all its loads share one look at a project."""
        self._run_id = context.run.run_id if context.run else None

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        """Store an asset's value, unless it is a project's own."""
        if PROJECT in (context.definition_metadata or {}):
            return
        paths = self._paths(context)
        values = obj if len(paths) > 1 else dict.fromkeys(paths, obj)
        try:
            if not isinstance(values, Mapping) or values.keys() != paths.keys():
                cause = f"it is asked for {len(paths):,} partitions at once"
                raise InputError(context.step_key, cause, "Return a dict with a value for each partition key")
            for key, path in paths.items():
                with replacing(path) as temporary:
                    self.dump(values[key], temporary)
        except KmassetsError as error:
            raise failure(error) from error
        path = next(iter(paths.values()))
        context.add_output_metadata({"path": dg.MetadataValue.path(path.parent if len(paths) > 1 else path)})

    def load_input(self, context: dg.InputContext) -> object:
        """Load a stored value, or the result of a project's own asset."""
        config = (context.upstream_output.definition_metadata or {}).get(PROJECT) if context.upstream_output else None
        try:
            if config:
                return self._result(str(getattr(config, "value", config)), context)
            paths = self._paths(context)
            for path in (path for path in paths.values() if not path.exists()):
                raise InputError(path, "has not been stored", "Materialize its asset first")
            values = {key: self.load(path) for key, path in paths.items()}
        except KmassetsError as error:
            raise failure(error) from error
        return next(iter(values.values())) if len(values) == 1 else values

    def _paths(self, context: dg.InputContext | dg.OutputContext) -> dict[str | None, Path]:
        parts = context.asset_key.path if context.has_asset_key else context.get_identifier()
        stem = Path(self.base_dir, *map(_file_name, parts))
        if not (context.has_asset_key and context.has_asset_partitions):
            return {None: stem.with_name(stem.name + self.suffix)}
        return {key: stem / (_file_name(key) + self.suffix) for key in sorted(context.asset_partition_keys)}

    def _result(self, config: str, context: dg.InputContext) -> object:
        asset, project = context.asset_key.path[-1], Project(config)
        has_ranks = VALUES[asset].scope == "rank" and context.has_asset_partitions
        ranks = ranks_of(project, context.asset_partition_keys) if has_ranks else None
        visit = visit_of(config, self._run_id or uuid.uuid4().hex)
        return value_of(asset, visit.run(alone=is_part(project, ranks)), ranks)


class NpyIOManager(FileIOManager):
    """A Dagster IO manager that stores numpy arrays as ``.npy`` in the folder ``base_dir``.

    They load memory-mapped and read-only.
    """

    suffix: ClassVar[str] = ".npy"

    def dump(self, value: object, path: Path) -> None:
        """Write a plain array, and refuse what only a pickle could hold."""
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject or np.ma.isMaskedArray(value):
            cause = f"it cannot store this {type(value).__name__}"
            raise InputError(type(self).__name__, cause, "Return a plain numpy array, or use JoblibIOManager")
        with path.open("wb") as file:
            np.save(file, value, allow_pickle=False)

    def load(self, path: Path) -> object:
        """Map the array."""
        return np.load(path, mmap_mode="r")


class PtIOManager(FileIOManager):
    """A Dagster IO manager that stores tensors as ``.pt`` in the folder ``base_dir``.

    It also takes dicts and lists of them, such as a ``state_dict``. They load memory-mapped, on the CPU.
    """

    suffix: ClassVar[str] = ".pt"

    def dump(self, value: object, path: Path) -> None:
        """Write tensors, and refuse what could be loaded only by running code."""
        import torch

        with path.open("wb") as file:
            torch.save(value, file)
        if others := torch.serialization.get_unsafe_globals_in_checkpoint(path):
            cause = f"it cannot store {min(others)}"
            raise InputError(type(self).__name__, cause, "Return tensors or a state_dict, or use JoblibIOManager")

    def load(self, path: Path) -> object:
        """Map the tensors, without running any code from the file."""
        import torch

        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)


class JoblibIOManager(FileIOManager):
    """A Dagster IO manager that stores estimators and other objects as ``.joblib`` in the folder ``base_dir``.

    Loading one runs code from the file, so you must trust whoever can write to that folder.
    """

    suffix: ClassVar[str] = ".joblib"

    def dump(self, value: object, path: Path) -> None:
        """Write the object uncompressed, so that its arrays can be mapped."""
        import joblib

        joblib.dump(value, path)

    def load(self, path: Path) -> object:
        """Arrays are mapped copy-on-write, so the estimator can go on learning."""
        import joblib

        return joblib.load(path, mmap_mode="c")


MANAGERS: dict[str, type[FileIOManager]] = {"npy_io": NpyIOManager, "pt_io": PtIOManager, "joblib_io": JoblibIOManager}


def manager_of(asset: str) -> str:
    """Name the IO manager that a project's asset goes through."""
    return {graph.CODEBOOK.asset: "joblib_io", graph.SPEAKER_CODEBOOKS.asset: "pt_io"}.get(asset, "npy_io")


def value_of(asset: str, run: Run, ranks: Ranks | None = None) -> object:
    """The asset's result, or one for each split."""
    if asset == graph.CODEBOOK.asset:
        found = run.result(graph.CODEBOOK)
        return Codebook.of(found.only(), found.path)
    step = VALUES[asset]
    return run.result(step) if step.scope == "project" or step is graph.STATISTICS else run.results(step, ranks)


def _file_name(key: str) -> str:
    """Escape a key so that it is a single file name, whatever characters it holds."""
    name = quote(key, safe="")
    return f"%2E{name[1:]}" if name.startswith(".") else name
