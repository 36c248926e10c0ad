"""Runs a project, or its UI, under its own Dagster instance."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import dagster as dg

from kmassets.core.errors import KmassetsError, SeveralErrors
from kmassets.execution.progress import Reporter
from kmassets.orchestration import databases
from kmassets.orchestration.build import wire
from kmassets.orchestration.instance import COMMAND_TAG, dagster_home, fail_abandoned_runs, living_run, open_instance
from kmassets.orchestration.resources import run_of
from kmassets.orchestration.wiring import JOB, Wiring
from kmassets.project import graph
from kmassets.project.checks.verdict import Verdict
from kmassets.project.outcome import Outcome, describe_fits, describe_project
from kmassets.project.project import Project
from kmassets.project.run import Run


def materialize(run: Run, reporter: Reporter, *, fit_only: bool = False, replace: bool = False) -> Outcome:
    """One Dagster run of every asset and rank. Its errors are raised when all else has been made."""
    project = run.project
    wiring = Wiring(project, (), run_per_rank=False, reporter=reporter, replace=replace)
    config = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    job = wire(wiring).resolve_job_def(JOB)
    fits = {wiring.key(step.asset) for step in graph.before_labels(project)}
    with open_instance(project) as instance, living_run(project) as run_id:
        run_of(str(project.file), run_id, begun=run)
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
    checks = {
        own.check_name: Verdict(own.passed, own.description or "", {}) for own in result.get_asset_check_evaluations()
    }
    return Outcome(run, checks, list(describe_fits(run) if fit_only else describe_project(run)))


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
