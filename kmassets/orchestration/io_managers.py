"""Hand files from asset to asset as lazy handles. Stages commit each shard themselves, so a crash loses no others."""

from dataclasses import dataclass
from pathlib import Path

import dagster as dg
from pydantic import PrivateAttr

from kmassets.orchestration.resources import project_of_run, reported_failures
from kmassets.stages.label.codebook import LabelCodebook
from kmassets.stages.project.project import Project
from kmassets.stages.shards.base import Shard
from kmassets.store.receipt import Receipt


@dataclass(frozen=True)
class ShardHandle:
    """One rank's features."""

    project: Project
    split: str
    rank: int

    def open(self) -> Shard:
        """Map the shard. It raises if the rank is missing or out of date."""
        return self.project.frames(self.split, self.project.job()).shards([self.rank])[0]


@dataclass(frozen=True)
class CodebookHandle:
    """The project's codebook, or its speakers'."""

    project: Project
    per_speaker: bool

    def open(self) -> LabelCodebook:
        """Read it. It raises if the codebook is missing or out of date."""
        return self.project.label_codebook(self.project.job(), per_speaker=self.per_speaker)

    @property
    def path(self) -> Path:
        """Its ``.npz``, which ``kmassets.Codebook.load`` reads."""
        return self.open().path


class _ProjectIOManager(dg.ConfigurableIOManager):
    config: str
    _run_id: str = PrivateAttr("")

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        self._run_id = context.run.run_id if context.run else ""

    def project(self) -> Project:
        return project_of_run(self.config, self._run_id)


class NpyIOManager(_ProjectIOManager):
    """Feature shards. Values are always ``{partition key: ...}``, even for one key."""

    def handle_output(self, context: dg.OutputContext, obj: dict[str, Receipt]) -> None:
        """Accept the shards only if they are the ones asked for, and are on disk as their receipts say."""
        if sorted(obj) != sorted(context.asset_partition_keys):
            raise dg.Failure(f"Got the shards {sorted(obj)} for {sorted(context.asset_partition_keys)}.")
        if damage := next(filter(None, (receipt.damage() for receipt in obj.values())), None):
            raise dg.Failure(f"{damage} while the step ran. Run it again.")

    def load_input(self, context: dg.InputContext) -> dict[str, ShardHandle]:
        """Handles in the order of split and rank, which Dagster's keys do not keep."""
        project, asked = self.project(), set(context.asset_partition_keys)
        return {key: ShardHandle(project, *place) for key, place in project.partitions.items() if key in asked}


class JoblibIOManager(_ProjectIOManager):
    """The global codebook: ``km.bin`` for fairseq, with ``codebook.npz`` and ``centroids.npy`` beside it."""

    def handle_output(self, context: dg.OutputContext, obj: Receipt) -> None:
        """Write the files of the codebook that the asset chose."""
        with reported_failures():
            project = self.project()
            written = project.history.publish(obj.facts["codebook"], project.job())
        context.add_output_metadata({path.name: dg.MetadataValue.path(path) for path in written.paths})

    def load_input(self, context: dg.InputContext) -> CodebookHandle:  # noqa: ARG002
        """Nothing is read yet."""
        return CodebookHandle(self.project(), per_speaker=False)


class PtIOManager(_ProjectIOManager):
    """The speakers' codebooks: ``kmeans_{k}.pt`` for so-vits-svc."""

    def handle_output(self, context: dg.OutputContext, obj: Receipt) -> None:
        """Export what the asset fitted."""
        with reported_failures():
            project = self.project()
            export = project.publish_speaker_codebooks(project.job())
        paths = [*obj.paths, *(export.paths if export else [])]
        context.add_output_metadata({path.name: dg.MetadataValue.path(path) for path in paths})

    def load_input(self, context: dg.InputContext) -> CodebookHandle:  # noqa: ARG002
        """Nothing is read yet."""
        return CodebookHandle(self.project(), per_speaker=True)
