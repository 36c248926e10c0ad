"""No state of a shared cache folder, and no wrong kernel, gives a wrong result."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import typeof
from numba.core import config

from kmassets.backends.cpu import backend, moments, proofs, screen
from kmassets.compiled import cache
from kmassets.core.rows import Batch, Rows
from tests.corpora import utterances, write_shards

KERNELS = """
from kmassets.compiled.jit import kernel
from kmassets.compiled.processor import LANES
from helper import step

@kernel
def total(values):
    return values[0] + values[1] + step()

@kernel
def lanes():
    return LANES
"""
HELPER = """
from kmassets.compiled.jit import inlined
from far_away import FAR

@inlined
def step():
    return {} + FAR
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports the kernels anew, with nothing but the cache folder left from before."""
    (tmp_path / "far").mkdir()
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(step=0, far=0):
        cache._sources_in.cache_clear()  # noqa: SLF001
        for name, text in {"far/far_away": f"FAR = {far}", "helper": HELPER.format(step), "kernels": KERNELS}.items():
            (path := tmp_path / f"{name}.py").write_text(text)
            os.utime(path, (1, 1))  # As in a Nix store or a reproducible image.
            spec = importlib.util.spec_from_file_location(path.stem, path)
            monkeypatch.setitem(sys.modules, path.stem, module := importlib.util.module_from_spec(spec))
            spec.loader.exec_module(module)
        return module

    return load


def totals(kernels):
    return [kernels.total(np.array([1, 2], dtype)) for dtype in (np.float32, np.int32)]


def exchange(first, second):
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])


def test_code_for_other_argument_types_is_never_taken(load, tmp_path):
    assert totals(load()) == [3, 3]
    exchange(*tmp_path.rglob("*.nbc"))
    assert totals(load()) == [3, 3]
    assert totals(mended := load()) == [3, 3]
    assert not mended.total.stats.cache_misses


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-99], lambda old: old[:999] + old[:998:-1]])
def test_a_damaged_file_is_compiled_again(load, tmp_path, damage):
    totals(load())
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(damage(path.read_bytes()))
    assert totals(load()) == [3, 3]


def test_changed_helpers_and_constants_are_noticed_whatever_the_times_of_files(load):
    assert [totals(load(*change))[0] for change in [(0, 0), (1, 0), (1, 5), (0, 0)]] == [3, 4, 9, 3]


def test_another_compiler_has_files_of_its_own(load, tmp_path, monkeypatch):
    load().lanes()
    for count, library in enumerate([cache.numba, cache.llvmlite, cache.np], 2):
        monkeypatch.setattr(library, "__version__", f"{library.__version__}+other")
        load().lanes()
        assert len(list(tmp_path.rglob("*.nbc"))) == count


def test_a_cache_that_cannot_be_written_stops_nothing(load, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert totals(load()) == [3, 3]


@pytest.mark.skipif(screen.LANES == 4, reason="needs a processor that can stand for two kinds")
def test_code_for_another_processor_is_never_taken(load, tmp_path):
    def on_a_plain_processor():
        plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": config.CACHE_DIR}
        environment = os.environ | plain | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "far"), *sys.path])}
        command = [sys.executable, "-c", "import kernels; print(kernels.lanes())"]
        return int(subprocess.check_output(command, cwd=tmp_path, env=environment))

    assert (load().lanes(), on_a_plain_processor()) == (screen.LANES, 4)
    exchange(*tmp_path.rglob("*.nbc"))  # What two processes that number their files at once can leave.
    assert (load().lanes(), on_a_plain_processor()) == (screen.LANES, 4)


@pytest.fixture
def unproved():
    """As in a new process."""
    for proof in (proofs.prove_screen, proofs.prove_sums, moments._prove):  # noqa: SLF001
        proof.cache_clear()


def spoil(monkeypatch, name, after, *modules):
    right = getattr(modules[0], name)

    def wrong(*arguments):
        result = right(*arguments)
        after(*arguments)
        return result

    for module in modules:
        monkeypatch.setattr(module, name, wrong)


FAULTS = {
    "a lane of centroids is lost": ("label", "pack", lambda _a, _f, packed, *_: packed.panels[..., 5].fill(0), screen),
    "the last columns are lost": ("label", "pack", lambda _a, _f, packed, *_: packed.centred[:, -20:].fill(0), screen),
    "the last row is wrong": ("label", "search", lambda *given: given[5][-1:].fill(0), screen),
    "a fit's order": ("fit", "order_by_label", lambda _l, _e, order: order.sort(), proofs, backend),
    "a fit's sums": ("fit", "add_rows", lambda *given: given[6][1][:, -1].fill(0), proofs, backend),
    "a fit's farthest rows": ("fit", "add_rows", lambda *given: given[6][3][:, 1].fill(0), proofs, backend),
    "statistics": ("cmvn", "_add_deviations", lambda *given: given[3][-1:].fill(0), moments),
}


@pytest.mark.usefixtures("unproved")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_kernel_writes_nothing(kmassets, monkeypatch, fault):
    command, name, after, *modules = FAULTS[fault]
    frames = utterances(20)
    write_shards(Path("f"), frames)
    np.save("km.npy", np.concatenate(frames)[:5])
    spoil(monkeypatch, name, after, *modules)
    options = {
        "label": ["--model", "km.npy", "-o", "out"],
        "fit": ["-k", 3, "-o", "out/km.npy"],
        "cmvn": ["-o", "out"],
    }
    for _ in ("first", "again in the same process"):
        assert "gave a wrong answer in a trial" in kmassets(command, "f", *options[command], fails=True)
    assert {path.name for path in Path("out").glob("[!.]*")} <= {"dict.km.txt"}


@pytest.mark.usefixtures("unproved")
def test_the_code_that_is_proved_is_the_code_that_is_used(monkeypatch):
    """numba compiles a kernel once for each set of argument types, so a set is never first seen in real work."""
    first_use = {}

    def record(name):
        def after(*arguments):
            frame, proving = sys._getframe(), False  # noqa: SLF001
            while frame := frame.f_back:
                proving |= frame.f_code.co_name.startswith(("prove_", "_prove"))
            if name == "pack" and not proving:
                return  # Centroids are packed before the proof, and used after it.
            first_use.setdefault((name, *map(typeof, arguments)), proving)

        return after

    for name, *modules in {fault[1:2] + fault[3:] for fault in FAULTS.values()}:
        spoil(monkeypatch, name, record(name), *modules)
    values = np.random.default_rng(0).normal(size=(200, 40)) * 9
    for dtype in (np.float16, np.float32, np.float64, np.int16):
        frozen = values.astype(dtype)
        frozen.flags.writeable = False
        for rows in (values.astype(dtype), frozen, np.asfortranarray(frozen), frozen[::2, ::2]):
            cpu = backend.CpuBackend(1)
            cpu.labeller(rows[:60])(rows)
            cpu.load(Rows([rows], weights=np.ones(len(rows), np.float32))).tally(rows[:4], Batch(len(rows), 50))
            moments.Accumulator(rows.shape[1]).add(rows)
    assert {key[0] for key in first_use} == {fault[1] for fault in FAULTS.values()}
    assert all(first_use.values())
