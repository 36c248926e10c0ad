import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmassets import Codebook
from kmassets.core.rows import Batch
from tests import reference
from tests.containers.mixed import write_mixed_set
from tests.corpora import read_lines, visible_files, write_audio, write_voices

slow = pytest.mark.slow


@given(st.data())
def test_windows_of_a_batch_hold_exactly_its_rows(data):
    count = data.draw(st.integers(1, 3000))
    batch = Batch(count, data.draw(st.integers(1, count)), seed=1, turn=data.draw(st.integers(0, 9)))
    start, inner, stop = sorted(data.draw(st.integers(0, count)) for _ in range(3))
    positions, window = batch.positions(), batch.window(start, stop)
    assert (window.positions() + start).tolist() == [row for row in positions if start <= row < stop]
    assert (window.between(0, inner - start) + start).tolist() == [row for row in positions if start <= row < inner]


def write_uneven(folders, frames, cuts):
    """A rank in each folder, cut at these rows."""
    for rank, (folder, part) in enumerate(zip(folders, np.split(frames, cuts), strict=True)):
        Path(folder).mkdir(parents=True, exist_ok=True)
        np.save(Path(folder, f"train_{rank}_{len(folders)}.npy"), part)
        Path(folder, f"train_{rank}_{len(folders)}.len").write_text("100\n" * (len(part) // 100))


@pytest.fixture
def frames():
    rng = np.random.default_rng(0)
    return (rng.normal(size=(60_000, 12)) * np.linspace(1, 2, 12)).astype(np.float32)


def assert_as_good(frames, remote, local, weights=None):
    ours, theirs = (reference.inertia(frames, Codebook.load(path).centroids, weights) for path in (remote, local))
    assert ours == pytest.approx(theirs, rel=0.003)


def rows_by_node(said):
    return [int(rows.replace(",", "")) for rows in re.findall(r"Ray node .* handled ([\d,]+) rows", said)]


@slow
@pytest.mark.parametrize("case", ["weights", "half identical"])
def test_uneven_shards_in_a_shared_folder(cluster, kmassets, frames, case):
    weights = np.where(frames[:, 0] > 0, 20.0, 1.0) if case == "weights" else None
    options = ["-k", 30]
    if weights is None:
        frames[:30_000] = frames[0]
    else:
        np.save("w", weights)
        options += ["--weights", "w.npy"]
    write_uneven(["f"] * 3, frames, [100, 55_000])
    kmassets("fit", "f", *options, "-o", "local.npz")
    rows = rows_by_node(cluster.kmassets("fit", "f", *options, "-o", "remote.npz"))
    assert len(rows) == 2
    assert max(rows) < 1.2 * min(rows)
    assert_as_good(frames, "remote.npz", "local.npz", weights)
    assert len(set(Codebook.load("remote.npz").label(frames))) == 30


@slow
@pytest.mark.usefixtures("kmassets")
def test_residuals_are_computed_on_the_nodes(cluster, frames):
    write_uneven([cluster.folder / node / "steps" for node in ("one", "two")], frames, [20_000])
    own = cluster.OWN_DISK / "steps"
    cluster.kmassets("fit", own, "-k", 30, "--residual", 2, "-o", "km.npz")
    cluster.kmassets("label", own, "--model", "km.npz", "-o", "l")
    for name, centroids in Codebook.load("km.npz").tables.items():
        wanted = reference.nearest(frames, centroids)
        assert read_lines(f"l/train.{name}.km") == wanted.reshape(-1, 100).tolist()
        assert reference.inertia(frames, centroids) < 0.8 * np.square(frames).sum(axis=1).mean()
        frames = frames - centroids[wanted]


@slow
def test_shards_that_only_their_own_node_has(cluster, kmassets, frames):
    write_uneven([cluster.folder / node / "own" for node in ("one", "two", "one")], frames, [10_000, 50_000])
    write_uneven(["f"] * 3, frames, [10_000, 50_000])
    own = cluster.OWN_DISK / "own"
    kmassets("fit", "f", "-k", 30, "-o", "local.npz")
    cluster.kmassets("fit", own, "-k", 30, "-o", "remote.npz")
    assert_as_good(frames, "remote.npz", "local.npz")
    said = cluster.kmassets("label", own, "--model", "remote.npz", "-o", "l", "--trust")  # A trial's rows would count.
    assert sorted(rows_by_node(said)) == [20_000, 40_000]
    wanted = reference.nearest(frames, Codebook.load("remote.npz").centroids)
    assert read_lines("l/train.km") == wanted.reshape(-1, 100).tolist()

    frames[10_250, 3] = np.nan
    np.save(cluster.folder / "two/own/train_1_3.npy", frames[10_000:50_000])
    said = cluster.kmassets("label", own, "--model", "remote.npz", "-o", "l", fails=True)
    assert "train_1_3.npy: frame 50 of utterance 2" in said
    shutil.rmtree(cluster.folder / "two/own")
    assert "train_1_3.npy: no living node" in cluster.kmassets("cmvn", own, "-o", "c", fails=True)


@slow
def test_a_project_from_audio_gives_the_local_features_and_exact_labels(cluster, kmassets):
    write_voices("audio")
    Path("audio/bo/bad.wav").write_text("not audio")
    settings = (
        '[splits]\ntrain = "../audio"\n[features]\nshards = 3\nskip_bad = true\n[codebook]\nk = 6\n[speakers]\nk = 4\n'
    )
    for name, extra in (("local", ""), ("remote", f'[compute]\nray_address = "{cluster.address}"\n')):
        Path(name).mkdir()
        Path(name, "kmassets.toml").write_text(settings + extra)
    kmassets("run", "local")
    said = cluster.kmassets("run", "remote")
    assert "bad.wav" in said
    assert sum(rows_by_node(said)) > 0
    for part in ("features", "speaker_labels"):
        assert visible_files(f"remote/out/{part}") == visible_files(f"local/out/{part}")
    local, remote = (json.loads(Path(name, "out/cmvn/cmvn.json").read_text()) for name in ("local", "remote"))
    for key, value in local.items():
        np.testing.assert_allclose(remote[key], value, 1e-9, 1e-9)
    kmassets("label", "audio", "--model", "remote/out/models/km.bin", "-o", "l", "--skip-bad")
    assert Path("l/train.km").read_bytes() == Path("remote/out/labels/train.km").read_bytes()

    write_audio("audio/ann/new.wav")
    assert "copied" in cluster.kmassets(
        "label", "audio", "--model", "remote/out/models/km.bin", "-o", "l", "--skip-bad"
    )
    kmassets("label", "audio", "--model", "remote/out/models/km.bin", "-o", "again", "--skip-bad")
    assert visible_files("l") == visible_files("again")
    assert "all 480 frames" in cluster.kmassets("fit", "audio", "-k", 4, "-o", "km.npz", "--skip-bad")


@slow
def test_two_levels_on_rows_of_several_nodes(cluster, kmassets):
    frames = np.random.default_rng(0).normal(size=(6000, 132)).astype(np.float32)
    write_uneven(["f"] * 2, frames, [1000])
    for run, name in (kmassets, "local.npz"), (cluster.kmassets, "remote.npz"):
        run("fit", "f", "-k", 2000, "--effort", "quick", "-o", name)
    local, remote = map(Codebook.load, ("local.npz", "remote.npz"))
    assert len(remote.fit["steps"]) == 1
    errors = [np.square(frames - own.centroids[own.label(frames)]).sum() for own in (remote, local)]
    assert errors[0] == pytest.approx(errors[1], rel=0.01)


WHILE_BUSY = """
import os, sys, threading, time
from kmassets.execution.ray.cluster import Cluster

def until_told(worker, folder):
    open(folder + "/busy", "w").close()
    while not os.path.exists(folder + "/answered"):
        time.sleep(0.05)

cluster = Cluster(sys.argv[-1], {"device": "cpu", "threads": None, "memory": None}, 1, print)
where = {"what": "", "nodes": [cluster.seats[0].node]}
threading.Thread(target=cluster.call, args=[until_told, os.getcwd()], kwargs=where).start()
while not os.path.exists("busy"):
    time.sleep(0.05)
print("answers", len(cluster.on_every_node(bool)))
open("answered", "w").close()
sys.exit()
"""


@slow
@pytest.mark.usefixtures("kmassets")
def test_a_busy_node_says_which_files_it_has(cluster):
    """Otherwise no node could begin a rank while another worked on one."""
    assert "answers 2" in cluster.kmassets("fit", prelude=WHILE_BUSY)


AT_STEP = """
import os, psutil
from kmassets.core.kmeans.loop import Loop
from kmassets.execution.executor import Executor
step = Loop._step
def disturbed(self, state):
    if len(state.history) == 20:
        {}
    return step(self, state)
Loop._step = disturbed
Executor.__enter__ = lambda self: setattr(self, "checkpoint_seconds", 0) or self
"""


@slow
def test_a_fit_outlives_its_worker_its_driver_and_a_node(cluster, kmassets, frames):
    write_uneven(["f"] * 2, frames, [30_000])
    command = "fit", "f", "-k", 30, "-o"
    kmassets(*command, "local.npz")
    cluster.kmassets(*command, "undisturbed.npz")
    node = f"psutil.Process({cluster.raylets['two']})"

    kill = f"[p.kill() for p in {node}.children(True) if 'Worker' in ' '.join(p.cmdline()[:1])]"
    assert "Starting another" in cluster.kmassets(*command, "worker.npz", prelude=AT_STEP.format(kill))
    cluster.kmassets(*command, "driver.npz", prelude=AT_STEP.format("os.kill(os.getpid(), 9)"), fails=True)
    assert "Resuming after step 20" in cluster.kmassets(*command, "driver.npz")
    assert Path("worker.npz").read_bytes() == Path("driver.npz").read_bytes() == Path("undisturbed.npz").read_bytes()

    kill = f"[p.kill() for p in [*{node}.children(True), {node}] if p.is_running()]"
    assert "The other nodes redo its work" in cluster.kmassets(*command, "node.npz", prelude=AT_STEP.format(kill))
    assert_as_good(frames, "node.npz", "local.npz")


@slow
@pytest.mark.usefixtures("kmassets")
def test_a_wrong_token_is_refused(cluster, frames):
    write_uneven(["f"], frames, [])
    said = cluster.kmassets("cmvn", "f", "-o", "c", environment={"RAY_AUTH_TOKEN": "wrong"}, fails=True)
    assert "cannot be joined" in said


def test_an_address_where_nothing_listens_is_refused_at_once(kmassets):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot be joined" in kmassets(
            "cmvn", write_voices("audio"), "-o", "c", "--ray-address", address, fails=True
        )


def test_a_private_cluster_that_does_not_start_is_a_short_error(kmassets, monkeypatch):
    def init(*_, **__):
        raise Exception("The current node timed out during startup.\nMuch more.")  # noqa: TRY002

    monkeypatch.setattr("ray.init", init)
    said = kmassets("cmvn", write_voices("audio"), "-o", "c", "--ray-address", "local", fails=True)
    assert "could not start a cluster (The current node timed out during startup)" in said


LISTENING = """
import atexit, psutil, kmassets.cli, kmassets.execution.ray.cluster as cluster
close = cluster.Cluster.close
def report(self):
    for process in [psutil.Process(), *psutil.Process().children(True)]:
        for connection in process.net_connections():
            print("socket", connection.laddr.ip, connection.raddr.ip if connection.raddr else "")
        if process.name() == "gcs_server":
            print("usage", process.environ()["RAY_USAGE_STATS_ENABLED"])
    close(self)
cluster.Cluster.close = report
kmassets.cli.main()
"""


@slow
def test_a_local_cluster_stays_on_loopback(kmassets, tmp_path):
    kmassets("features", write_voices("audio"), "-o", "plain")
    command = [sys.executable, "-c", LISTENING, "features", "audio", "-o", "f", "--ray-address", "local"]
    environment = os.environ | {"RAY_AUTH_TOKEN_PATH": str(tmp_path / "token")}
    (tmp_path / "token").write_text("a-token-for-this-test")
    said = subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout
    addresses = {word for line in said.splitlines() if line.startswith("socket") for word in line.split()[1:]}
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "usage 0" in said
    assert visible_files("f") == visible_files("plain")


@slow
def test_containers_give_the_labels_of_loose_files(cluster, kmassets):
    expected = write_mixed_set(kmassets)
    assert sum(rows_by_node(cluster.kmassets("label", "set", "--model", "km.npz", "-o", "packed", "--shards", 2))) > 0
    assert read_lines("packed/train.km") == expected
