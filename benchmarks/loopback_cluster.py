"""A real Ray cluster on loopback: a head without cores, and two nodes that each have a folder of their own."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from kmassets.execution.ray.connection import PRIVATE_CLUSTER

NODES = "one", "two"
_QUICK_TO_NOTICE = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}


@dataclass
class LoopbackCluster:
    folder: Path
    environment: dict
    address: str
    raylets: dict
    """The process id of each node."""

    # Each process sees its own working folder under this name, so one path stands for a different disk on each node.
    OWN_DISK = Path("/proc/self/cwd")

    def kmassets(self, *arguments, fails=False, prelude="", environment=None):
        """Run a command on the cluster, from the current folder, after some Python that may disturb it."""
        command = [sys.executable, "-c", f"{prelude}\nimport kmassets.cli; kmassets.cli.main()", *map(str, arguments)]
        command += ["--ray-address", self.address] * (arguments[0] != "run")
        environment = self.environment | (environment or {})
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)
        said = result.stdout + result.stderr
        assert bool(result.returncode) == fails, said
        assert "Traceback" not in said, said
        return said


@contextmanager
def loopback_cluster():
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        environment = os.environ | PRIVATE_CLUSTER | _QUICK_TO_NOTICE | token | {"RAY_TMPDIR": folder}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with psutil.Popen([sys.executable, "-P", __file__], cwd=folder, env=environment, **pipes) as host:
            try:
                started = next(line for line in host.stdout if line.startswith(b"{"))
                yield LoopbackCluster(Path(folder), environment, **json.loads(started))
            finally:
                for process in [*host.children(recursive=True), host]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def _host():
    """Start the cluster in the current folder, and keep it until standard input closes."""
    from ray.cluster_utils import Cluster

    folder, raylets = Path.cwd(), {}
    cluster = Cluster()
    cluster.add_node(num_cpus=0, include_dashboard=False)
    for name in NODES:
        (folder / name).mkdir()
        os.chdir(folder / name)
        node = cluster.add_node(num_cpus=1, object_store_memory=2**29)
        raylets[name] = node.all_processes["raylet"][0].process.pid
    print(json.dumps({"address": cluster.address, "raylets": raylets}), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _host()
