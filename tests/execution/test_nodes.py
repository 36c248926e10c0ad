"""Clusters whose nodes are unlike the driver, or are in use."""

import os
import re
import secrets
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import numpy as np
import psutil
import pytest
import torch

import kmassets as package
from benchmarks.loopback_cluster import LoopbackCluster
from kmassets.execution.ray.connection import PRIVATE_CLUSTER
from tests import reference
from tests.corpora import read_lines, utterances, write_shards

HOST = """
import os, sys, ray
from ray.cluster_utils import Cluster

cluster = Cluster()
cluster.add_node(num_cpus=3, num_gpus=1, resources={"large": 1}, include_dashboard=False, object_store_memory=2**27)
for os.environ["PYTHONPATH"] in sys.argv[1:]:
    cluster.add_node(num_cpus=1, object_store_memory=2**27)
del os.environ["PYTHONPATH"]
ray.init(cluster.address)

@ray.remote(num_cpus=1, resources={"large": 1})
class AnotherJob:
    def ready(self): pass

job = AnotherJob.remote()
ray.get(job.ready.remote())
print("address", cluster.address, flush=True)
sys.stdin.read()
"""


def another_version(folder, comment):
    copy = shutil.copytree(package.__path__[0], folder / "kmassets", ignore=shutil.ignore_patterns("__pycache__"))
    with (copy / "core/exact.py").open("a") as file:
        file.write(f"# {comment}")
    return folder


@pytest.fixture
def mixed(tmp_path):
    """On loopback: a node with an unusable GPU and a busy core, a broken one, and one of another version."""
    (tmp_path / "broken/kmassets").mkdir(parents=True)
    (tmp_path / "broken/kmassets/__init__.py").write_text("import a_missing_library")
    command = [sys.executable, "-c", HOST, tmp_path / "broken", another_version(tmp_path / "older", "older")]
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        environment = os.environ | PRIVATE_CLUSTER | token | {"RAY_TMPDIR": folder}
        with psutil.Popen(command, cwd=folder, env=environment, stdin=PIPE, stdout=PIPE, text=True) as host:
            try:
                address = next(line.split()[1] for line in host.stdout if line.startswith("address"))
                yield LoopbackCluster(Path(folder), environment, address, {})
            finally:
                for process in [*host.children(recursive=True), host]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="needs Linux, and no usable GPU")
@pytest.mark.usefixtures("kmassets")
def test_each_kind_of_node_works_or_is_named(mixed, tmp_path):
    frames = utterances(40)
    write_shards(Path("f"), frames)
    np.save("km.npy", centroids := np.concatenate(frames)[:7])
    command = "label", "f", "--model", "km.npy", "-o"
    said = mixed.kmassets(*command, "l")
    assert re.search(r"Left out Ray node .* cannot be imported there .*a_missing_library", said)
    assert re.search(r"Left out Ray node .* another version of kmassets", said)
    (name,) = re.findall(r"Using 2 of 3 cores and 1 of 1 GPUs on (Ray node .*\)):", said)
    assert f"{name} handled" in said
    assert read_lines("l/train.km") == [reference.nearest(each, centroids).tolist() for each in frames]

    assert f"Error: {name}: " in mixed.kmassets(*command, "m", "--device", "cuda", fails=True)
    newer = {"PYTHONPATH": str(another_version(tmp_path / "newer", "newer"))}
    said = mixed.kmassets(*command, "n", environment=newer, fails=True)
    assert "no node of the Ray cluster can be used" in said
    assert "a_missing_library" in said


@pytest.mark.parametrize(
    ("address", "wanted"),
    [
        ("ray://127.0.0.1:10001", "Ray Client"),
        ("auto", "Ray Client"),
        ("http://127.0.0.1:8265", "not the address"),
        ("127.0.0.1", "not the address"),
        ("6379", "not the address"),
    ],
)
def test_other_kinds_of_address_are_named_before_any_connection(kmassets, monkeypatch, address, wanted):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    monkeypatch.setattr("socket.create_connection", lambda *_, **__: pytest.fail("connected"))
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("connected"))
    write_shards(Path("f"), utterances(3))
    assert wanted in kmassets("cmvn", "f", "-o", "c", "--ray-address", address, fails=True)
