"""A project's UI and daemon."""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.orchestration import databases
from kmassets.orchestration.build import wire
from kmassets.orchestration.instance import fail_abandoned_runs, open_instance
from kmassets.orchestration.seal import dagster_home
from kmassets.orchestration.wiring import Wiring
from kmassets.project.project import Project
from kmassets.project.settings import find_settings
from kmassets.store.stamps import look_at

_HOST = "127.0.0.1"
_RELOAD = json.dumps({"query": "mutation { reloadWorkspace { __typename } }"})


def serve(project: Project, port: int, say: Callable[[str], object]) -> int:
    """Run the UI and the daemon on loopback until they are stopped; return their exit status."""
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = "another program has it" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0).lower()
        raise InputError(f"port {port}", cause, "Choose another with --port") from None
    wire(Wiring(project, (), run_per_rank=True))  # A fault in the settings is better told here than in the browser.
    with open_instance(project) as instance:
        fail_abandoned_runs(instance)
    say(f"Starting the UI of {project.file.parent} at http://{_HOST}:{port}. Stop it with Ctrl-C.")
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home(project)),
        "KMASSETS_CONFIG": str(project.file),
        # Dagster starts its other programs by name, and the environment may not be activated.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
    }
    workspace = str(project.file.parent / "workspace.yaml")
    python = [sys.executable, "-W", "ignore:Function `dev_command` is superseded"]  # By a tool that pins Dagster.
    # The import must come before Dagster reads dagster.yaml.
    dagster = f"import {databases.__name__}, {__name__} as ours; ours.follow_settings({port}); import dagster.__main__"
    command = [*python, "-c", dagster, "dev", "--host", _HOST, "--port", str(port), "-w", workspace]
    # Dagster stops itself. In a script's background it would inherit an ignored SIGINT, and then ignore SIGTERM too.
    signal.signal(signal.SIGINT, lambda *_: None)
    if os.name == "posix":  # Signals then reach Dagster itself.
        os.chdir(environment["DAGSTER_HOME"])
        os.execve(sys.executable, command, environment)  # noqa: S606
    return subprocess.call(command, env=environment, cwd=environment["DAGSTER_HOME"])  # noqa: S603


def follow_settings(port: int) -> None:
    """Have the UI reload its definitions whenever ``kmassets.toml`` is saved, for as long as this process lives."""

    def follow(file: Path) -> None:
        loaded = look_at(file)
        while True:
            time.sleep(1)
            if (now := look_at(file)) != loaded:
                # It is tried again while the server is still starting.
                with suppress(OSError, HTTPException), closing(HTTPConnection(_HOST, port)) as connection:
                    connection.request("POST", "/graphql", _RELOAD, {"Content-Type": "application/json"})
                    connection.getresponse().read()
                    loaded = now

    threading.Thread(target=follow, args=[find_settings()], daemon=True).start()
