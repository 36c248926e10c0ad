"""What the processor that numba compiles for can do. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override it."""

from llvmlite import binding
from numba.core import codegen, config

NAME: str = binding.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
_listed = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = frozenset(feature[1:] for feature in _listed.split(",") if feature.startswith("+"))

LANES = 16 if "avx512bw" in FEATURES else 8 if "avx2" in FEATURES else 4
"""32-bit values in a vector register."""
REGISTERS = 32 if LANES == 16 or "neon" in FEATURES else 16
HAS_VNNI = ("avx512vnni" if LANES == 16 else "avxvnni") in FEATURES
HAS_WORD_PRODUCTS = "sse2" in FEATURES
HAS_BYTE_PRODUCTS = "ssse3" in FEATURES or LANES > 4
