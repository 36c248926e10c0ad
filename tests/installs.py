"""Real installs: the wheel and the git URL, with no extra and each alone, at the newest and the lowest versions.

`make test-installs` runs this. It downloads several builds of torch, so `make test` leaves it out.
"""

import os
import socket
import sys
from pathlib import Path

import boto3
import pytest
from gcp_storage_emulator.server import create_server
from moto.server import ThreadedMotoServer
from packaging.requirements import Requirement
from uv import find_uv_bin

from tests.corpora import read_lines, write_voices
from tests.test_install import EXTRAS, PROJECT, repository, run  # noqa: F401

USERS_EXTRAS = [extra for extra in EXTRAS if extra not in {"test", "benchmark"}]


def lowest(requirements):
    """Where a library is listed twice, the later bound counts."""
    needed = [each for each in map(Requirement, requirements) if each.marker is None or each.marker.evaluate()]
    bounds = {each.name: bound.version for each in needed for bound in each.specifier if bound.operator == ">="}
    return [f"{name}=={version}" for name, version in bounds.items()]


@pytest.fixture(scope="module")
def sources(repository, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("wheel")
    run(find_uv_bin(), "build", "--wheel", "--out-dir", folder, repository)
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git": f"git+{repository.as_uri()}"}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """One place for them all, so that they share their compiled kernels."""
    folder = tmp_path_factory.mktemp("installs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBA_CACHE_DIR", str(folder / "kernels"))
        patch.setenv("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))
        yield folder / "environment"


def use_none(command, _monkeypatch):
    command("demo", "demo")
    assert len(read_lines("demo/out/labels/train.km")) == 48
    assert b"PNMI" in Path("demo/out/report.html").read_bytes()
    run("ffmpeg", "-i", "audio/ann/0.wav", "audio/ann/phone.m4a")
    command("label", "audio", "--model", "km.npz", "--form", "parquet", "-o", "more")
    assert len(read_lines("more/train.km")) == 10


def use_ssl(command, _monkeypatch):
    command("fit", "audio", "--front-end", "hf:facebook/wav2vec2-base-960h:1,2", "-k", 4, "-o", "ours.npz")
    command("fit", "audio/ann", "--front-end", "hf:openai/whisper-tiny:1", "-k", 4, "-o", "adapted.npz")


def use_faiss(command, _monkeypatch):
    command("fit", "audio", "--engine", "faiss", "-k", 4, "-o", "faiss.index")
    command("label", "audio", "--model", "faiss.index", "--front-end", "mfcc", "-o", "by-faiss")
    assert len(read_lines("by-faiss/train.km")) == 9


def use_ray(command, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    command("label", "audio", "--model", "km.npz", "--ray-address", "local", "--shards", 2, "-o", "by-ray")
    assert read_lines("by-ray/train.km") == read_lines("labels/train.km")


def use_subwords(command, _monkeypatch):
    command("label", "audio", "--model", "km.npz", "--subwords", 12, "-o", "labels")
    assert len(read_lines("labels/train.tokens")) == 9


def through_storage(command, bucket):
    command("features", "audio", "-o", f"{bucket}/features")
    command("label", f"{bucket}/features", "--model", "km.npz", "-o", "fetched")
    assert read_lines("fetched/train.km") == read_lines("labels/train.km")


def use_s3(command, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint := f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket=(name := f"speech-{os.urandom(4).hex()}"))
        through_storage(command, f"s3://{name}")
    finally:
        server.stop()


def use_gs(command, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("FSSPEC_GS_TOKEN", "anon")
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # Its control service has no emulator.
    with create_server("127.0.0.1", port, in_memory=True, default_bucket="speech"):
        through_storage(command, "gs://speech")


@pytest.mark.parametrize("extra", ["none", *USERS_EXTRAS])
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("versions", ["newest", "lowest"])
def test_it_installs_and_runs(versions, source, extra, sources, environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KMASSETS_WORK", str(tmp_path / "work"))
    wanted = f"kmassets{'' if extra == 'none' else [extra]} @ {sources[source]}".replace("'", "")
    pins = lowest([*PROJECT["dependencies"], *EXTRAS.get(extra, ())]) if versions == "lowest" else ()
    run(find_uv_bin(), "venv", "--clear", "--python", sys.executable, environment)
    run(find_uv_bin(), "pip", "install", "--python", environment, wanted, *pins)

    def command(*arguments):
        return run(environment / "bin/kmassets", *map(str, arguments))

    assert PROJECT["version"] in command("--version")
    command("fit", write_voices("audio"), "-k", 4, "-o", "km.npz")
    command("label", "audio", "--model", "km.npz", "-o", "labels")
    assert len(read_lines("labels/train.km")) == 9
    globals()[f"use_{extra.removesuffix('-gpu')}"](command, monkeypatch)
