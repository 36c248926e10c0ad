"""Runs a project, or its UI, under its own Dagster instance."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import dagster as dg

from kmassets.core.errors import KmassetsError, SeveralErrors
from kmassets.orchestration import databases
from kmassets.orchestration.build import wire
from kmassets.orchestration.instance import COMMAND_TAG, dagster_home, fail_abandoned_runs, living_run, open_instance
from kmassets.orchestration.resources import project_of_run
from kmassets.orchestration.wiring import JOB, Wiring
from kmassets.stages.job import Reporter
from kmassets.stages.project.project import Project


def materialize(
    project: Project, reporter: Reporter, *, fresh: bool = False, fit_only: bool = False
) -> list[dg.AssetCheckEvaluation]:
    """One run of every asset and rank. Return its checks, or raise its errors when all else has been made."""
    wiring = Wiring(project, (), run_per_rank=False, reporter=reporter)
    config = {
        "ops": {"global_codebook": {"config": {"fresh": fresh}}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    job = wire(wiring).resolve_job_def(JOB)
    fits = dg.AssetSelection.tag("stage", "codebooks").upstream().resolve(job.asset_layer.asset_graph)
    with open_instance(project) as instance, living_run(project) as run_id:
        project_of_run(str(project.file), run_id, project)
        result = job.execute_in_process(
            config,
            instance,
            raise_on_error=False,
            asset_selection=list(fits) if fit_only else None,
            run_id=run_id,
            tags=wiring.all_ranks | COMMAND_TAG,
        )
    failures = [event for event in result.get_step_failure_events() if not _is_interruption(event)]
    SeveralErrors.raise_any([KmassetsError(_message(event)) for event in failures])
    if not result.success:
        raise KmassetsError("The run was interrupted. Finished work is kept.")
    return list(result.get_asset_check_evaluations())


def _is_interruption(failure: dg.DagsterEvent) -> bool:
    source = failure.step_failure_data.error_source
    return source is not None and source.value == "INTERRUPT"


def _message(failure: dg.DagsterEvent) -> str | None:
    """Ours is a sentence. Any other error comes with its traceback."""
    data = failure.step_failure_data
    return data.user_failure_data.description if data.user_failure_data else f"{failure.message}\n{data.error}"


def serve(project: Project, port: int) -> int:
    """Run the UI and the daemon on loopback until they are stopped; return their exit status."""
    wire(Wiring(project, (), run_per_rank=True))  # A fault in the settings is better told here than in the browser.
    with open_instance(project) as instance:
        fail_abandoned_runs(instance)
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home(project)),
        "KMASSETS_CONFIG": str(project.file),
        # Dagster starts its other programs by name, and the environment may not be activated.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
    }
    workspace = str(project.file.parent / "workspace.yaml")
    python = [sys.executable, "-W", "ignore:Function `dev_command` is superseded"]  # By a tool that pins Dagster.
    # The import must come before Dagster reads dagster.yaml.
    dagster = f"import {databases.__name__}, dagster.__main__"
    command = [*python, "-c", dagster, "dev", "--host", "127.0.0.1", "--port", str(port), "-w", workspace]
    # Dagster stops itself. In a script's background it would inherit an ignored SIGINT, and then ignore SIGTERM too.
    signal.signal(signal.SIGINT, lambda *_: None)
    if os.name == "posix":  # Signals then reach Dagster itself.
        os.chdir(environment["DAGSTER_HOME"])
        os.execve(sys.executable, command, environment)  # noqa: S606
    return subprocess.call(command, env=environment, cwd=environment["DAGSTER_HOME"])  # noqa: S603
