"""Each split's input, as an asset that is observed.

Its data version is the id of its features. From when it is seen to change until they are made, it is a stand-in.
So a file that was only touched leaves all as it was.
"""

from typing import NamedTuple, cast

import dagster as dg

from kmassets.orchestration.output_files import change_in_files, latest_ranks
from kmassets.orchestration.wiring import Wiring
from kmassets.project import graph
from kmassets.project.project import Project
from kmassets.project.watch import Watch

DATA_VERSION = "dagster/data_version"
GIVEN_VERSION = {"dagster/data_version_is_user_provided": "true"}
_LOOK, _LISTED = "kmassets/look", "kmassets/listed"


class Seen(NamedTuple):
    """An observation of a split."""

    version: str
    look: str
    """See ``Watch``."""
    listed: bool
    """Whether a run has taken it up as it looked then."""
    cause: str = "changed since its features were made"

    @classmethod
    def changed(cls, look: str, *, listed: bool = False) -> "Seen":
        """Make the observation of a split whose features are still to be made."""
        return cls(f"changed-{look}", look, listed)

    @classmethod
    def last(cls, instance: dg.DagsterInstance, key: dg.AssetKey) -> "Seen | None":
        """Read a split's latest observation from Dagster's record."""
        for record in instance.fetch_observations(key, limit=1).records:
            tags = record.event_log_entry.tags or {}
            return cls(tags.get(DATA_VERSION, ""), tags.get(_LOOK, ""), _LISTED in tags)
        return None

    @property
    def tags(self) -> dict[str, str]:
        """The event's tags, less its data version."""
        return {_LOOK: self.look} | ({_LISTED: "true"} if self.listed else {})

    @property
    def is_changed(self) -> bool:
        """Whether the assets below it are marked unsynced."""
        return self.version.startswith("changed-")

    @property
    def metadata(self) -> dict[str, str]:
        """What the UI shows of the observation."""
        return {"state": self.cause if self.is_changed else "as when its features were made"}

    def event(self, key: dg.AssetKey) -> dg.AssetObservation:
        """Make the event that Dagster records."""
        tags = self.tags | GIVEN_VERSION | {DATA_VERSION: self.version}
        return dg.AssetObservation(key, metadata=self.metadata, tags=tags)


def observe(wiring: Wiring, instance: dg.DagsterInstance, split: str) -> tuple[Seen, bool]:
    """Take a quick look at a split. Return what is seen, and whether that is news."""
    project, last = Project(wiring.project.file), Seen.last(instance, wiring.source(split))
    look = Watch.load(project, split).look_now(project) if split in project.settings.splits else "gone"
    if not last or last.look != look:
        return Seen.changed(look), True
    if split == "train" and not last.is_changed and (change := _change_in_outputs(wiring, instance, project)):
        return Seen.changed(look, listed=last.listed)._replace(cause=change), True
    return last, False


def _change_in_outputs(wiring: Wiring, instance: dg.DagsterInstance, project: Project) -> str | None:
    """An asset becomes unsynced only through a parent, so damage to any is noted on train, the parent of them all."""
    for asset, steps in graph.assets_of(wiring.project).items():
        if steps[0].scope != "rank" and (event := instance.get_latest_materialization_event(wiring.key(asset))):
            version = (event.tags or {}).get(DATA_VERSION, "")
            if change := change_in_files(project, asset, version, latest_ranks(wiring, instance, asset)):
                return change
    return None


def source_assets(wiring: Wiring) -> list[dg.AssetsDefinition]:
    """Define an observed asset for the input of each split."""

    def source(split: str) -> dg.AssetsDefinition:
        key, path = wiring.source(split), wiring.project.settings.splits[split].path
        spec = dg.AssetSpec(
            key,
            description=f"The audio or stored features of {split}. When they change, what follows is marked unsynced.",
            group_name=wiring.name(wiring.group),
            metadata={"path": dg.MetadataValue.path(path)},
        )

        def look(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]  # noqa: ANN202
            seen, _ = observe(wiring, context.instance, split)
            yield dg.ObserveResult(key, seen.metadata, data_version=dg.DataVersion(seen.version), tags=seen.tags)

        observing = dg.multi_observable_source_asset(specs=[spec], name=key.to_python_identifier())
        return cast("dg.AssetsDefinition", observing(look))

    return list(map(source, wiring.project.nshards))
