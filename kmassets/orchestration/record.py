"""Keeps Dagster's record in line with the disk.

Left to itself, Dagster records whatever a step was asked for: one version for all ranks, none if one fails, and an
update, which starts eager assets, even if nothing changed. So the assets turn that off and write their own events.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import dagster as dg
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION

from kmassets.core.corpus import shard_name
from kmassets.core.errors import KmassetsError
from kmassets.execution.executor import Executor
from kmassets.orchestration import metadata
from kmassets.orchestration.output_files import latest_ranks, note_files
from kmassets.orchestration.sources import DATA_VERSION, GIVEN_VERSION, Seen
from kmassets.orchestration.wiring import BACKFILL, Wiring
from kmassets.project import graph
from kmassets.project.project import Project
from kmassets.project.run import Ranks, Run
from kmassets.stages.label.result import Labels
from kmassets.stages.work import Result
from kmassets.store.stamps import digest_of

NO_EVENT = {SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True}
"""The metadata of an output for which Dagster is to write no event."""
Event = dg.AssetMaterialization | dg.AssetObservation
_CODE_VERSION, _STATE, _CODEBOOK = "dagster/code_version", "kmassets/state", "kmassets/codebook"
_LABEL_SET = "kmassets/label_set"
_READ_AT_ONCE = 500
_Inputs = Mapping[dg.AssetKey, tuple[str, int | None]]
"""The data version and the latest event of each parent."""


def forget_outdated_ranks(
    wiring: Wiring, instance: dg.DagsterInstance, project: Project, codebooks: Mapping[str, str] = {}
) -> None:
    """Wipe the ranks that were made with other settings, since Dagster shows even a stale partition as green.

    :param codebooks: by asset, the id of the codebook that its ranks must be of.
    """
    for asset, steps in graph.assets_of(project).items():
        if steps[0].scope == "rank" and (event := instance.get_latest_materialization_event(wiring.key(asset))):
            tags = event.tags or {}
            is_other = asset in codebooks and tags.get(_CODEBOOK) != codebooks[asset]
            if _STATE in tags and (is_other or tags[_CODE_VERSION] != graph.version_of(asset, project)):
                instance.wipe_assets([wiring.key(asset)])


@dataclass(frozen=True)
class Recorder:
    """Gives the events of one step. Each must reach Dagster before the next is asked for."""

    wiring: Wiring
    context: dg.AssetExecutionContext
    run: Run
    executor: Executor

    def whole(self, asset: str) -> Iterator[Event]:
        """Record an up-to-date asset without ranks, after all that it follows from, whoever made that."""
        project, behind = self.run.project, graph.splits_behind(asset, self.run.project)
        for split in behind[graph.CORPUS]:
            yield from self._observed(split, is_settled=graph.FEATURES in behind)
        for name, steps in graph.assets_of(project).items():
            if steps[0].scope == "rank" and steps[0] in behind:
                yield from self.ranks(steps[0], {split: range(project.nshards[split]) for split in behind[steps[0]]})
            elif name == asset or (any(step in behind for step in steps) and self._is_current(name)):
                yield from self._unranked(name)

    def ranks(self, step: graph.Step[Result], ranks: Ranks) -> Iterator[Event]:
        """Record some ranks that are up to date."""
        project, key, results = self.run.project, self.wiring.key(step.asset), self.run.results(step, ranks)
        codebook = next((own.codebook for own in results.values() if isinstance(own, Labels)), "none")
        forget_outdated_ranks(self.wiring, self._instance, project, {step.asset: codebook})
        receipts = {
            shard_name(split, rank, project.nshards[split]): receipt
            for split, own in results.items()
            for rank, receipt in zip(ranks[split], own.receipts, strict=False)
        }
        parents = {parent: self._latest(parent) for parent in map(self.wiring.key, self.wiring.parents(step.asset))}
        ranked = {
            parent: self._tags(parent, DATA_VERSION, [*receipts]) for parent in parents if self._has_ranks(parent)
        }
        recorded, failed = self._tags(key, _STATE, [*receipts]), self._failed(key)
        more = {_CODE_VERSION: graph.version_of(step.asset, project), _CODEBOOK: codebook}
        totals = metadata.totals(results) if len(receipts) == len(project.partitions) else {}
        for name, receipt in receipts.items():
            inputs = parents | {parent: (own.get(name, ""), parents[parent][1]) for parent, own in ranked.items()}
            shown, was = (
                partial(metadata.of_rank, self.run, receipt, totals),
                None if name in failed else recorded.get(name),
            )
            yield from self._event(key, name, _tags(receipt.record.id, more, inputs), was, shown)

    @property
    def _instance(self) -> dg.DagsterInstance:
        return cast("dg.DagsterInstance", self.context.instance)

    def _is_current(self, asset: str) -> bool:
        """Tell whether all of an asset's steps are up to date. Another asset may have needed only one of them."""
        try:
            for step in graph.assets_of(self.run.project)[asset]:
                self.run.results(step)
        except KmassetsError:
            return False
        return True

    def _unranked(self, asset: str) -> Iterator[Event]:
        wiring, key, project = self.wiring, self.wiring.key(asset), self.run.project
        inputs = {source: self._latest(source, observed=True) for source in map(wiring.source, wiring.sources(asset))}
        for parent in wiring.parents(asset):
            version, event = self._latest(above := wiring.key(parent))
            if self._has_ranks(above):  # After a wipe, Dagster takes every rank for a new one.
                details = [own.asset_entry.asset_details for own in self._instance.get_asset_records([above])]
                wiped = [own.last_wipe_timestamp for own in details if own]
                version = digest_of([self._tags(above, DATA_VERSION, wiring.ranks_behind(asset, parent)), wiped])
            inputs[above] = version, event
        last = self._instance.get_latest_materialization_event(key)
        before, version = (last and last.tags) or {}, metadata.id_of(asset, self.run)
        more = {_CODE_VERSION: graph.version_of(asset, project)}
        if asset == graph.LABEL_SET.asset:  # The same labels get a new folder when their manifests change.
            more[_LABEL_SET] = self.run.result(graph.LABEL_SET).path.name
        tags = _tags(version, more, inputs)
        note_files(self.run, asset, version, latest_ranks(wiring, self._instance, asset))
        shown = partial(metadata.of_asset, asset, self.run, self.executor, is_new=before.get(DATA_VERSION) != version)
        yield from self._event(key, None, tags, before.get(_STATE), shown)
        labelled = {graph.CODEBOOK.asset: graph.LABELS, graph.SPEAKER_CODEBOOKS.asset: graph.SPEAKER_LABELS}
        if asset in labelled:
            forget_outdated_ranks(wiring, self._instance, project, {labelled[asset].asset: version})

    def _event(
        self,
        key: dg.AssetKey,
        partition: str | None,
        tags: dict[str, str],
        recorded: str | None,
        shown: Callable[[], metadata.Metadata],
    ) -> Iterator[Event]:
        def event() -> dg.AssetMaterialization:
            return dg.AssetMaterialization(key, metadata=shown(), partition=partition, tags=tags)

        visit, is_own = self.wiring.visit(self.context), key == self.context.asset_key
        # A backfill of assets moves on only when it sees an event.
        is_awaited = BACKFILL in self.context.run.tags and not self.wiring.is_job_backfill(self.context)
        if recorded != tags[_STATE] or (is_own and (is_awaited or visit.has_failed)):
            yield event()
        elif is_own:
            visit.withheld.append(event)

    def _observed(self, split: str, *, is_settled: bool) -> Iterator[Event]:
        key, watch = self.wiring.source(split), self.run.result(graph.CORPUS, split).watch
        last, look = Seen.last(self._instance, key), watch.look if watch else ""
        if is_settled:
            seen = Seen(self.run.result(graph.FEATURES, split).id, look, listed=True)
        else:
            seen = last._replace(listed=True) if last and last.look == look else Seen.changed(look, listed=True)
        if seen != last:
            yield seen.event(key)

    def _has_ranks(self, key: dg.AssetKey) -> bool:
        return graph.assets_of(self.run.project)[key.path[-1]][0].scope == "rank"

    def _latest(self, key: dg.AssetKey, *, observed: bool = False) -> tuple[str, int | None]:
        record = self._instance.get_latest_data_version_record(key, observed)
        return ((record.event_log_entry.tags or {}).get(DATA_VERSION, ""), record.storage_id) if record else ("", None)

    def _tags(self, key: dg.AssetKey, tag: str, partitions: Sequence[str]) -> dict[str, str]:
        """Read one tag from each partition's latest event. An event is read once in a run."""
        kind, known = dg.DagsterEventType.ASSET_MATERIALIZATION, self.wiring.visit(self.context).tags
        latest = self._instance.get_latest_storage_id_by_partition(key, kind, set(partitions))
        unread = [event for event in latest.values() if event not in known]
        for start in range(0, len(unread), _READ_AT_ONCE):
            wanted = dg.AssetRecordsFilter(key, storage_ids=unread[start : start + _READ_AT_ONCE])
            for record in self._instance.fetch_materializations(wanted, _READ_AT_ONCE).records:
                known[record.storage_id] = record.event_log_entry.tags or {}
        return {name: known.get(event, {}).get(tag, "") for name, event in latest.items()}

    def _failed(self, key: dg.AssetKey) -> set[str]:
        """Find the partitions that the UI shows red until they have a new event."""
        cached = [own.asset_entry.cached_status for own in self._instance.get_asset_records([key])]
        subsets = (own.deserialize_failed_partition_subsets(self.wiring.partitions) for own in cached if own)
        return {name for subset in subsets for name in subset.get_partition_keys()}


def _tags(version: str, more: dict[str, str], inputs: _Inputs) -> dict[str, str]:
    """Make the tags by which Dagster tells whether an asset is stale, and a hash of them all."""
    tags = more | GIVEN_VERSION | {DATA_VERSION: version}
    tags |= {
        f"dagster/input_data_version/{key.to_user_string()}": own or "INITIAL" for key, (own, _) in inputs.items()
    }
    events = {
        f"dagster/input_event_pointer/{key.to_user_string()}": str(own or "NULL") for key, (_, own) in inputs.items()
    }
    return tags | events | {_STATE: digest_of(tags)}
