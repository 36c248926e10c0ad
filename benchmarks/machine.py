"""The environment that the contestants run in, and a record of it."""

import os
import platform
from importlib import metadata
from pathlib import Path

from llvmlite import binding
from threadpoolctl import threadpool_info

from kmassets.backends.compute import available_threads

_AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+64bit,+sse2,+avx,+avx2,+fma,+bmi,+bmi2,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
_THREAD_LIMITS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
_LIBRARIES = (
    "faiss-cpu",
    "onnxruntime",
    "openvino",
    "scikit-learn",
    "scikit-learn-intelex",
    "superkmeans",
    "torch",
    "transformers",
)


def environment(*, avx2_only):
    """Ours without inherited settings that would slow the peers; None if there is nothing to hold to AVX2."""
    features = binding.get_host_cpu_features()
    unset = {*_AVX2_ONLY, *_THREAD_LIMITS, "OPENBLAS_L2_SIZE"}
    clean = {name: value for name, value in os.environ.items() if name not in unset}
    clean |= dict.fromkeys(_THREAD_LIMITS, str(available_threads()))
    if avx2_only:
        return clean | _AVX2_ONLY if features.get("avx512bw") or features.get("avxvnni") else None
    # Left to itself, faiss's OpenBLAS falls to SSE on a processor newer than it is.
    core = "SkylakeX" if features.get("avx512bw") else "Haswell" if features.get("avx2") else None
    return clean | ({"OPENBLAS_CORETYPE": core} if core else {})


def describe(threads):
    """The processor, the peers' versions, and the thread pools of the libraries loaded so far."""
    pools = [
        f"{Path(pool['filepath']).parent.name}: {pool['internal_api']} {pool.get('architecture', '')}".rstrip()
        + f", {pool['num_threads']} threads"
        for pool in threadpool_info()
    ]
    installed = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    return {
        "processor": f"{threads} threads of {platform.machine()} {binding.get_host_cpu_name()}",
        "versions": {name: installed[name] for name in _LIBRARIES if name in installed},
        "thread_pools": pools,
    }
