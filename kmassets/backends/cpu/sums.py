"""Per-centroid sums in float64. Each centroid adds its rows in order, so no split of the work changes a bit."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmassets.compiled import simd
from kmassets.compiled.jit import kernel
from kmassets.compiled.processor import LANES
from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix

_STEP = LANES // 2
_DOUBLE = ir.DoubleType()
_ROWS_AHEAD = 4


@simd.instruction(types.float64, types.int64, None, None, types.int64, types.float64, types.int64)
def _pull(builder: Any, address: Any, centroid: Any, pulls: Any, dim: Any, weight: Any, upcoming: Any) -> Any:
    """Add ``weight * (row - centroid)`` to ``pulls``; return the squared distance. Both have the same type."""
    row, ahead = builder.inttoptr(address, centroid.type), builder.inttoptr(upcoming, centroid.type)

    def add(column: Any, count: int, factor: Any, squares: Any) -> None:
        wide, stored = ir.VectorType(_DOUBLE, count), ir.VectorType(centroid.type.pointee, count)
        values = [builder.load(simd.pointer_to(builder, data, column, stored), align=1) for data in (row, centroid)]
        difference = builder.fsub(*(value if stored == wide else builder.fpext(value, wide) for value in values))
        target = simd.pointer_to(builder, pulls, column, wide)
        builder.store(builder.fadd(builder.load(target, align=8), builder.fmul(difference, factor)), target, align=8)
        builder.store(builder.fadd(builder.load(squares), builder.fmul(difference, difference)), squares)

    distance, done = _DOUBLE(0), simd.LONG(0)
    for count in (_STEP, 1):
        squares = cgutils.alloca_once_value(builder, ir.Constant(ir.VectorType(_DOUBLE, count), None))
        factor, stop = simd.repeat(builder, weight, count), builder.and_(dim, simd.LONG(-count))
        with cgutils.for_range_slice(builder, done, stop, simd.LONG(count)) as (column, _):
            add(column, count, factor, squares)
            if count > 1:
                simd.emit_prefetch(builder, builder.gep(ahead, [column]))
        reduce = f"llvm.vector.reduce.fadd.v{count}f64"
        distance, done = simd.call(builder, reduce, _DOUBLE, [distance, builder.load(squares)], ["reassoc"]), stop
    return distance


@kernel
def order_by_label(labels: Labels, ends: Int64s, order: Int64s) -> None:
    """Fill ``order`` by a stable counting sort, and ``ends``, zero at first, with where each label's rows end."""
    for label in labels:
        ends[label] += 1
    start = 0
    for label in range(len(ends)):
        ends[label], start = start, start + ends[label]
    for row in range(len(labels)):
        order[ends[labels[row]]] = row
        ends[labels[row]] += 1


@kernel
def add_rows(
    order: Int64s,
    addresses: Int64s,
    positions: Int64s,
    labels: Labels,
    weights: Float64s,
    centroids: Matrix,
    tally: tuple[Float64s, Float64s, Float64s, Int64s, Float64s],
    gaps: Float64s,
) -> None:
    """Add the rows that ``order`` names to the fields of a tally, and note each one's weighted squared distance."""
    counts, pulls, errors, extreme_rows, extreme_distances = tally
    for index in range(len(order)):
        row, upcoming = order[index], addresses[order[min(index + _ROWS_AHEAD, len(order) - 1)]]
        label, weight = labels[row], weights[row]
        distance = _pull(addresses[row], centroids[label], pulls[label], centroids.shape[1], weight, upcoming)
        gaps[row] = weight * distance
        counts[label] += weight
        errors[label] += weight * distance
        if distance < extreme_distances[label, 0]:
            extreme_distances[label, 0], extreme_rows[label, 0] = distance, positions[row]
        if distance > extreme_distances[label, 1]:
            extreme_distances[label, 1], extreme_rows[label, 1] = distance, positions[row]
