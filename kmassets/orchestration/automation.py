"""The schedule and the sensors. A tick takes only a quick look at the corpus, and leaves the rest to the run."""

import json
import time
from contextlib import suppress
from os import PathLike

import dagster as dg
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus
from dagster._core.storage.dagster_run import NOT_FINISHED_STATUSES

from kmassets.core.errors import KmassetsError
from kmassets.orchestration.record import forget_outdated_ranks
from kmassets.orchestration.sources import observe
from kmassets.orchestration.wiring import JOB, Wiring
from kmassets.project import graph
from kmassets.project.project import Project
from kmassets.project.run import Run
from kmassets.project.watch import Watch
from kmassets.store.stamps import digest_of

TICK_SECONDS, QUIET_SECONDS = 30, 120
_BUSY = dg.SkipReason("A run of this project is active.")


def run_request(config: str | PathLike[str] | None = None, *, run_key: str | None = None) -> dg.RunRequest:
    """Make the request that runs a whole project, for your own sensor or schedule of its ``pipeline`` job.

    :param config: the project's ``kmassets.toml`` or its folder, as for ``build_definitions``.
    :param run_key: any text, such as the name of a delivery. A sensor starts only one run for each key.
    """
    return dg.RunRequest(run_key, tags=Wiring(Project(config or None), (), run_per_rank=False).all_ranks)


def reclustering_schedule(wiring: Wiring) -> dg.ScheduleDefinition:
    """Define the schedule that runs the whole project. It ships stopped."""
    job = wiring.name(JOB)

    @dg.schedule(name=wiring.name("recluster"), cron_schedule=wiring.project.settings.schedule.cron, job_name=job)
    def recluster(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Runs the whole project, unless a quick look proves that it is up to date."""
        if _is_busy(wiring, context.instance):
            return _BUSY
        with suppress(KmassetsError):  # A failed run is seen, and alerted on, where a failed tick is not.
            project = Project(wiring.project.file)
            watches = (Watch.load(project, split) for split in project.nshards)
            if (
                all(own.is_whole and own.look == own.look_now(project) for own in watches)
                and not Run(project).pending()
            ):
                return dg.SkipReason("Nothing has changed.")
        return dg.RunRequest(tags=wiring.all_ranks)

    return recluster


def corpus_sensors(wiring: Wiring) -> list[dg.SensorDefinition]:
    """Define the sensor that marks changes of the corpus, and the stopped one that starts runs for them."""
    job, splits = wiring.name(JOB), wiring.project.nshards

    @dg.sensor(name=wiring.name("corpus_changed"), job_name=job, minimum_interval_seconds=TICK_SECONDS)
    def corpus_changed(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Runs the whole project when the corpus has changed, and then stayed as it is for two minutes."""
        if _is_busy(wiring, context.instance):
            return _BUSY
        seen = [observe(wiring, context.instance, split)[0] for split in splits]
        if all(own.listed for own in seen):
            return dg.SkipReason("The corpus is as the last run found it.")
        look, (before, since) = digest_of([own.look for own in seen]), json.loads(context.cursor or '["", 0]')
        if look != before:
            context.update_cursor(json.dumps([look, time.time()]))
        if look != before or time.time() - since < QUIET_SECONDS:
            return dg.SkipReason("The corpus has changed. A run starts when it has stopped changing.")
        return dg.RunRequest(look, tags=wiring.all_ranks)

    running = dg.DefaultSensorStatus.RUNNING

    @dg.sensor(name=wiring.name("observe_corpus"), minimum_interval_seconds=TICK_SECONDS, default_status=running)
    def observe_corpus(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        """Marks what is out of date. It starts no run."""
        if _is_busy(wiring, context.instance):
            return _BUSY
        forget_outdated_ranks(wiring, context.instance, Project(wiring.project.file))
        looks = {wiring.source(split): observe(wiring, context.instance, split) for split in splits}
        events = [seen.event(key) for key, (seen, is_news) in looks.items() if is_news]
        return dg.SensorResult(asset_events=[*events]) if events else dg.SkipReason("Nothing new was seen.")

    return [corpus_changed, observe_corpus]


def _is_busy(wiring: Wiring, instance: dg.DagsterInstance) -> bool:
    """Tell whether a run or a backfill of any of the project's assets is unfinished."""
    ours, job = set(map(wiring.key, graph.assets_of(wiring.project))), wiring.name(JOB)
    runs = instance.get_runs(dg.RunsFilter(statuses=NOT_FINISHED_STATUSES))
    backfills = instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED]))
    selections = [*(run.asset_selection for run in runs), *(backfill.asset_selection for backfill in backfills)]
    return any(run.job_name == job for run in runs) or any(ours.intersection(keys or ()) for keys in selections)
