"""A project's definitions."""

import re
import warnings
from collections.abc import Sequence
from os import PathLike

import dagster as dg

from kmassets.core.errors import InputError
from kmassets.orchestration.assets import project_assets
from kmassets.orchestration.automation import corpus_sensors, reclustering_schedule
from kmassets.orchestration.checks import asset_check
from kmassets.orchestration.io_managers import MANAGERS
from kmassets.orchestration.resources import ComputeResource
from kmassets.orchestration.sources import source_assets
from kmassets.orchestration.wiring import JOB, Wiring
from kmassets.project.checks import CHECKS
from kmassets.project.project import Project


def build_definitions(
    config: str | PathLike[str] | None = None,
    *,
    key_prefix: str | Sequence[str] = (),
    run_per_rank: bool = True,
    compute: ComputeResource | None = None,
) -> dg.Definitions:
    """Build a project's Dagster assets, checks, job, schedule, sensors and resources. No data is read.

    Merge the result into your own code location:

        defs = dg.Definitions.merge(mine, km.build_definitions("project", key_prefix="speech"))

    :param config: a ``kmassets.toml`` or its folder; by default ``$KMASSETS_CONFIG``, else the current folder's.
    :param key_prefix: goes before every asset key and every name, so that several projects can be merged.
    :param run_per_rank: whether a backfill makes a run for each rank, or one for all.
    :param compute: takes the place of the file's ``[compute]``.
    """
    prefix = (key_prefix,) if key_prefix and isinstance(key_prefix, str) else tuple(key_prefix)
    if not all(re.fullmatch(r"[A-Za-z0-9_]+", part) for part in prefix):
        raise InputError("key_prefix", f"{key_prefix!r} cannot be part of a Dagster name", "Use letters, digits and _")
    return wire(Wiring(Project(config or None), prefix, run_per_rank), compute)


def wire(wiring: Wiring, compute: ComputeResource | None = None) -> dg.Definitions:
    """Build a project's definitions. No executor is set, since the code location may be someone else's."""
    settings, config = wiring.project.settings, str(wiring.project.file)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=dg.BetaWarning)
        assets, sources = project_assets(wiring), source_assets(wiring)
    job = dg.define_asset_job(
        wiring.name(JOB),
        dg.AssetSelection.assets(*assets),
        description="Everything that is out of date, from audio to labels.",
        executor_def=dg.in_process_executor,
    )
    try:
        schedule = reclustering_schedule(wiring)
    except dg.DagsterInvalidDefinitionError:
        cause = f"schedule.cron is {settings.schedule.cron!r}"
        raise InputError(config, cause, 'Give five cron fields, such as "0 3 * * 0"') from None
    resources = {
        "compute": compute or ComputeResource.of(settings.compute),
        **{name: manager(base_dir=str(wiring.project.out)) for name, manager in MANAGERS.items()},
    }
    checks = [asset_check(wiring, check) for check in CHECKS]
    named = {wiring.name(name): resource for name, resource in resources.items()}
    return dg.Definitions([*sources, *assets], [schedule], corpus_sensors(wiring), [job], named, asset_checks=checks)


def own_location(*, run_per_rank: bool) -> dg.Definitions:
    """Build the code location of a single project. Its steps share one process, as each uses every core."""
    project = Project()
    wiring = Wiring(
        project, (), run_per_rank, group=re.sub(r"[^A-Za-z0-9]", "_", project.file.parent.name) + "_project"
    )
    return dg.Definitions.merge(wire(wiring), dg.Definitions(executor=dg.in_process_executor))
