"""Vector instructions that only the filter bank needs: transposition, the logarithm and Gaussian noise."""

# ruff: noqa: ANN401  llvmlite has no types.
import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types

from kmassets.compiled import simd
from kmassets.compiled.processor import LANES
from kmassets.compiled.simd import FLOATS, INTS, LONG, VECTOR, constant, polynomial

_SQRT_HALF_BITS = 0x3F3504F3
_ATANH_SERIES = [2 / (2 * n + 1) for n in range(5)]
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(5)]
_COSINE_SERIES = [(-1) ** n / math.factorial(2 * n) for n in range(6)]
_LONGS = ir.VectorType(LONG, LANES)


@simd.instruction(types.none, None, types.int64, types.int64, types.int64, None, types.int64)
def transpose(builder: Any, source: Any, start: Any, stride: Any, rows: Any, target: Any, index: Any) -> None:
    """Write a square of ``source`` as vectors from ``index`` on, a row to a lane. Lanes past ``rows`` get row 0."""
    vectors = []
    for lane in map(LONG, range(LANES)):
        row = builder.select(builder.icmp_signed("<", lane, rows), lane, LONG(0))
        address = simd.pointer_to(builder, source, builder.add(start, builder.mul(row, stride)), FLOATS)
        vectors.append(builder.load(address, align=4))
    half = LANES // 2
    zips = [ir.Constant(INTS, [first + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for first in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        vectors = [builder.shuffle_vector(vectors[i], vectors[i + half], mask) for i in range(half) for mask in zips]
    for column, vector in enumerate(vectors):
        address = simd.pointer_to(builder, target, builder.add(index, LONG(column * LANES)), FLOATS)
        builder.store(vector, address, align=4)


def _log(builder: Any, vector: Any) -> Any:
    # With x = m 2^e and m between sqrt(1/2) and sqrt(2), log x = e log 2 + 2 atanh((m - 1) / (m + 1)).
    bits = builder.bitcast(vector, INTS)
    exponent = builder.ashr(builder.sub(bits, constant(INTS, _SQRT_HALF_BITS)), constant(INTS, 23))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, constant(INTS, 23))), FLOATS)
    ratio = builder.fdiv(builder.fsub(mantissa, constant(FLOATS, 1.0)), builder.fadd(mantissa, constant(FLOATS, 1.0)))
    rest = builder.fmul(ratio, polynomial(builder, builder.fmul(ratio, ratio), _ATANH_SERIES))
    return simd.multiply_add(builder, builder.sitofp(exponent, FLOATS), constant(FLOATS, math.log(2)), rest)


@simd.instruction(VECTOR, VECTOR)
def log(builder: Any, vector: Any) -> Any:
    """Natural logarithm of positive, normal values."""
    return _log(builder, vector)


def _scramble(builder: Any, bits: Any, shifts: Sequence[int], factors: Sequence[int]) -> Any:
    for shift, factor in zip(shifts, (*factors, 1), strict=True):
        bits = builder.mul(
            builder.xor(bits, builder.lshr(bits, constant(bits.type, shift))), constant(bits.type, factor)
        )
    return bits


@simd.instruction(types.UniTuple(VECTOR, 2), types.int64, types.int64)
def noise_streams(builder: Any, key: Any, frame: Any) -> Any:
    """For ``frame`` and those after it, one to a lane, two vectors of bits that seed their noise (SplitMix64)."""
    frames = builder.add(simd.repeat(builder, frame), ir.Constant(_LONGS, list(range(LANES))))
    state = builder.add(simd.repeat(builder, key), builder.mul(frames, constant(_LONGS, 0x9E3779B97F4A7C15)))
    bits = _scramble(builder, state, (30, 27, 31), (0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
    halves = (bits, builder.lshr(bits, constant(_LONGS, 32)))
    return _pair(builder, *(builder.bitcast(builder.trunc(half, INTS), FLOATS) for half in halves))


@simd.instruction(types.UniTuple(VECTOR, 2), VECTOR, VECTOR, types.int32)
def gaussian_pair(builder: Any, radius_stream: Any, angle_stream: Any, counter: Any) -> Any:
    """Two independent standard normal values a lane, from the streams and the counter alone (Box-Muller)."""
    step = simd.repeat(builder, builder.mul(counter, simd.INT(0x9E3779B9)))
    radius_bits, angle_bits = (
        # MurmurHash3's finaliser.
        _scramble(builder, builder.add(builder.bitcast(stream, INTS), step), (16, 13, 16), (0x85EBCA6B, 0xC2B2AE35))
        for stream in (radius_stream, angle_stream)
    )
    odd = builder.or_(builder.lshr(radius_bits, constant(INTS, 8)), constant(INTS, 1))
    uniform = builder.fmul(builder.sitofp(odd, FLOATS), constant(FLOATS, 2.0**-24))  # Strictly between 0 and 1.
    squared = builder.fmul(_log(builder, uniform), constant(FLOATS, -2.0))
    radius = builder.bitcast(simd.call(builder, f"llvm.sqrt.v{LANES}f32", FLOATS, [squared]), INTS)
    # A random sign on the radius lets the angle stay in the half circle where short series are accurate.
    radius = builder.bitcast(builder.xor(radius, builder.shl(radius_bits, constant(INTS, 31))), FLOATS)
    angle = builder.fmul(builder.sitofp(angle_bits, FLOATS), constant(FLOATS, math.pi / 2**32))
    square = builder.fmul(angle, angle)
    sine = builder.fmul(angle, polynomial(builder, square, _SINE_SERIES))
    return _pair(
        builder, builder.fmul(radius, polynomial(builder, square, _COSINE_SERIES)), builder.fmul(radius, sine)
    )


def _pair(builder: Any, first: Any, second: Any) -> Any:
    empty = ir.Constant(ir.ArrayType(FLOATS, 2), ir.Undefined)
    return builder.insert_value(builder.insert_value(empty, first, 0), second, 1)
