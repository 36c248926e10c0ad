"""Runs a project under its own Dagster instance."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg

from kmassets.core.errors import KmassetsError
from kmassets.orchestration.build import JOB, wire
from kmassets.orchestration.wiring import Wiring
from kmassets.stages.job import Reporter
from kmassets.stages.project.project import Project
from kmassets.stages.project.scaffold import write_dagster_files
from kmassets.store.atomic import locked, replacing


def dagster_home(project: Project) -> Path:
    """The folder of the project's history. Dagster reads only the dagster.yaml in there."""
    folder = project.file.parent
    write_dagster_files(folder)
    with replacing(folder / ".dagster" / "dagster.yaml", durable=False) as temporary:
        shutil.copyfile(folder / "dagster.yaml", temporary)
    return folder / ".dagster"


def materialize(project: Project, reporter: Reporter, *, fresh: bool = False) -> list[dg.AssetCheckEvaluation]:
    """One run of every asset and rank. Return its checks, or raise the error of the first step that failed."""
    wiring = Wiring(project, (), run_per_rank=False, reporter=reporter)
    config = {
        "ops": {"global_codebook": {"config": {"fresh": fresh}}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    job, home = wire(wiring).resolve_job_def(JOB), dagster_home(project)
    with locked(home, "instance"):  # Two runs that both create its databases would collide.
        instance = dg.DagsterInstance.from_config(str(home))
    with instance:
        try:
            return list(job.execute_in_process(config, instance, tags=wiring.all_ranks).get_asset_check_evaluations())
        except dg.Failure as failure:
            if isinstance(failure.__cause__, KmassetsError):
                raise failure.__cause__ from None
            raise KmassetsError(failure.description) from None


def serve(project: Project, port: int) -> int:
    """Run the UI and the daemon on loopback until they are stopped; return their exit status."""
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home(project)),
        "KMASSETS_CONFIG": str(project.file),
        # Dagster starts its other programs by name, and the environment may not be activated.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
    }
    workspace = str(project.file.parent / "workspace.yaml")
    command = [sys.executable, "-m", "dagster", "dev", "--host", "127.0.0.1", "--port", str(port), "-w", workspace]
    if os.name == "posix":  # Signals then reach Dagster itself.
        os.chdir(environment["DAGSTER_HOME"])
        os.execve(sys.executable, command, environment)  # noqa: S606
    return subprocess.call(command, env=environment, cwd=environment["DAGSTER_HOME"])  # noqa: S603
