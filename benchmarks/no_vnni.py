"""Labelling as a processor with only AVX2 does it: we are held to that, and the peers as far as they can be."""

from threadpoolctl import threadpool_info

from benchmarks import label
from benchmarks.workloads import VOICE_ROWS, frames
from kmassets.compiled.processor import HAS_VNNI, LANES


def _shapes(run):
    wide = frames(run, "wide")
    yield label.fitted(run, "narrow", frames(run, "narrow"), 100, 1)
    yield label.fitted(run, "part of wide", wide[:VOICE_ROWS], 500, 1)
    yield label.fitted(run, "part of wide", wide[:100_000, :128], 100, 1)
    voice = label.fitted(run, "part of voice", wide[:VOICE_ROWS], 10_000, 1)
    yield voice._replace(calls=[wide[:10_000]])
    yield from label.hubert(run, 1)


def measure(run):
    assert (LANES, HAS_VNNI) == (8, False), "our kernels are not held to AVX2"
    cores = {pool["architecture"] for pool in threadpool_info() if pool["internal_api"] == "openblas"}
    assert cores <= {"Haswell"}, f"a peer's BLAS is not held to AVX2: {cores}"
    return (label.race(run, shape) for shape in _shapes(run))


def render(rows):
    return (
        f"{label.render(rows)}\n\n"
        "Our kernels, faiss's and every OpenBLAS are held to AVX2. The loops inside superkmeans and intelex cannot "
        "be, and may use AVX-512 where the processor has it."
    )
