"""The kernels as other processors get them, and their cache, each in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

import kmassets

SSE2 = ["64bit", "sse", "sse2"]
AVX2 = [*SSE2, "avx", "avx2", "fma", "bmi", "popcnt"]
BUILDS = {
    "SSE2": (SSE2, "4 float32 int16"),
    "SSSE3": ([*SSE2, "sse3", "ssse3"], "4 float32 int16 int8"),
    "AVX2": (AVX2, "8 float32 int16 int8"),
    "AVX-VNNI": ([*AVX2, "avxvnni"], "8 float32 int16 int8"),
    "AVX-512 without VNNI": ([*AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"], "16 float32 int16 int8"),
    "generic": ([], "4 float32"),
}
DESCRIBE = "from kmassets.backends.cpu.screen import LANES, PRECISIONS; print(LANES, *PRECISIONS)"
COUNT_COMPILATIONS = """
import numpy as np
from numba.core import event
from kmassets.backends.cpu import backend
from kmassets.core.rows import Batch, Rows

frames, cpu = np.eye(4, dtype=np.float32), backend.CpuBackend(1)
with event.install_recorder("numba:compile") as compilations:
    assert cpu.labeller(frames)(frames).tolist() == [0, 1, 2, 3]
    assert cpu.load(Rows([frames])).tally(frames, Batch(4, 4)).counts.tolist() == [1, 1, 1, 1]
print(len(compilations.buffer), backend.__file__)
"""


def python(*arguments, environment, cwd=None):
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=cwd, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("build", BUILDS)
def test_labels_are_exact_on_other_processors(build):
    features, description = BUILDS[build]
    host = binding.get_host_cpu_features()
    if not all(host.get(feature) for feature in features):
        pytest.skip(f"this processor cannot run {build}")
    listed = ",".join(f"+{feature}" for feature in features)
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": listed}
    assert python("-c", DESCRIBE, environment=environment) == description
    names = ["test_labels.py", "test_pruning.py"] if build == "AVX2" else ["test_labels.py"]
    tests = [Path(__file__).with_name(name) for name in names]
    python(
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        "-k",
        "not None and not switches",
        *tests,
        environment=environment,
    )


def test_a_second_process_compiles_nothing():
    python("-c", COUNT_COMPILATIONS, environment=os.environ)
    assert python("-c", COUNT_COMPILATIONS, environment=os.environ).startswith("0 ")


def test_a_second_process_compiles_nothing_when_the_package_cannot_be_written(tmp_path):
    package = tmp_path / "site" / "kmassets"
    shutil.copytree(Path(kmassets.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()  # A file in the folder's place stops root too, as permissions do not.
    environment = {**os.environ, "HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)
    first, second = (python("-c", COUNT_COMPILATIONS, environment=environment, cwd=package.parent) for _ in range(2))
    assert not first.startswith("0 ")
    assert second.startswith(f"0 {package}")
