"""The encoder's Triton kernels.

A row's sums are made in an order that only the layer's shape decides: tiles have a fixed size, programs share no sum,
and nothing is tuned at run time. So a frame has the same bits whatever else is in its pack.
"""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202  Triton reads annotations as part of its own language.

import triton
import triton.language as tl


@triton.jit
def _gelu(values):
    return 0.5 * values * (1 + tl.erf(values * 0.7071067811865476))


@triton.jit
def _dot(left, right, total):
    """Multiply two tiles. float32 factors are split in two, and three products keep 21 of their 24 bits."""
    if left.dtype == tl.float32:
        total = tl.dot(left, right, total, input_precision="tf32x3")
    else:
        total = tl.dot(left, right, total)
    return total


@triton.jit(do_not_specialize=["count"])
def product(
    rows, matrices, biases, out, bounds, count, stride, depth, width,
    gelu: tl.constexpr, ragged: tl.constexpr,
    tile_rows: tl.constexpr, tile_columns: tl.constexpr, tile_depth: tl.constexpr,
):  # fmt: skip
    """``out = rows @ matrix.T + bias``, for rows that start ``stride`` apart and so may overlap.

    With ``bounds``, the rows from ``bounds[i]`` to ``bounds[i + 1]`` take matrix and bias i.
    """
    part, across = tl.program_id(1), tl.cdiv(width, tile_columns)
    first, stop = (tl.program_id(0) // across).to(tl.int64) * tile_rows, count.to(tl.int64)
    if bounds is not None:
        first += tl.load(bounds + part)
        stop = tl.minimum(stop, tl.load(bounds + part + 1))
    if first < stop:
        row, last_row = tl.arange(0, tile_rows), (stop - first - 1).to(tl.int32)
        column, inner = tl.program_id(0) % across * tile_columns + tl.arange(0, tile_columns), tl.arange(0, tile_depth)
        # Past an edge the last row or column is read again, which is quicker than a mask.
        unit = part * width + tl.minimum(column, width - 1)
        left = rows + first * stride + (tl.minimum(row, last_row)[:, None] * stride + inner[None, :])
        right = matrices + (unit[None, :] * depth + inner[:, None])
        total = tl.zeros((tile_rows, tile_columns), tl.float32)
        for start in range(0, depth, tile_depth):
            if ragged:
                inside = inner < depth - start
                total = _dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0), total)
            else:
                total = _dot(tl.load(left), tl.load(right), total)
            left += tile_depth
            right += tile_depth
        total += tl.load(biases + unit)[None, :]
        if gelu:
            total = _gelu(total)
        places = out + first * width + (row[:, None] * width + column[None, :])
        tl.store(places, total.to(out.dtype.element_ty), (row <= last_row)[:, None] & (column < width)[None, :])


@triton.jit(do_not_specialize=["count"])
def layer_norm(
    rows, weight, bias, out, count, width, eps,
    gelu: tl.constexpr, tile_rows: tl.constexpr, tile_columns: tl.constexpr,
):  # fmt: skip
    """Normalise each row in float32."""
    row, column = tl.program_id(0).to(tl.int64) * tile_rows + tl.arange(0, tile_rows), tl.arange(0, tile_columns)
    places, inside = row[:, None] * width + column[None, :], (row < count)[:, None] & (column < width)[None, :]
    values = tl.load(rows + places, inside, 0.0).to(tl.float32)
    values = tl.where(inside, values - (tl.sum(values, 1) / width)[:, None], 0.0)
    values *= (1 / tl.sqrt_rn(tl.sum(values * values, 1) / width + eps))[:, None]
    gain, offset = tl.load(weight + column, column < width, 0.0), tl.load(bias + column, column < width, 0.0)
    values = values * gain[None, :] + offset[None, :]
    if gelu:
        values = _gelu(values)
    tl.store(out + places, values.to(out.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["longest"])
def attend(
    inputs, out, bounds, distances, frames, gate_weight, gate_bias, gate_level, longest, scale,
    heads: tl.constexpr, size: tl.constexpr,
    tile_queries: tl.constexpr, tile_keys: tl.constexpr, tile_size: tl.constexpr,
):  # fmt: skip
    """One head's attention for a tile of one waveform's frames, with a running softmax. WavLM gives ``distances``."""
    head, width = tl.program_id(1), heads * size
    first = tl.load(bounds + tl.program_id(2))
    count = (tl.load(bounds + tl.program_id(2) + 1) - first).to(tl.int32)
    if tl.program_id(0) * tile_queries < count:
        query, inner = tl.program_id(0) * tile_queries + tl.arange(0, tile_queries), tl.arange(0, tile_size)
        inside = (inner < size)[None, :]
        wanted, query = (query < count)[:, None] & inside, tl.minimum(query, count - 1)
        places = (first + query)[:, None] * width + head * size + inner[None, :]
        inputs += first * 3 * width + head * size
        queries = tl.load(inputs + query[:, None] * (3 * width) + inner[None, :], inside, 0.0)
        if distances is not None:
            own = tl.load(frames + places, inside, 0.0)
            one = tl.sum(own * tl.load(gate_weight + inner[None, :], inside, 0.0), 1) + tl.load(gate_bias)
            two = tl.sum(own * tl.load(gate_weight + size + inner[None, :], inside, 0.0), 1) + tl.load(gate_bias + 1)
            gate = tl.sigmoid(one) * (tl.sigmoid(two) * tl.load(gate_level + head) - 1) + 2
            distances += head * (2 * longest - 1) + longest - 1
        peak = tl.full((tile_queries,), float("-inf"), tl.float32)
        mass, mixed = tl.zeros((tile_queries,), tl.float32), tl.zeros((tile_queries, tile_size), tl.float32)
        for start in range(0, count, tile_keys):
            key = start + tl.arange(0, tile_keys)
            present, key = key < count, tl.minimum(key, count - 1)
            keys = inputs + width + (key[:, None] * (3 * width) + inner[None, :])
            scores = tl.zeros((tile_queries, tile_keys), tl.float32)
            scores = _dot(queries, tl.trans(tl.load(keys, inside, 0.0)), scores) * scale
            if distances is not None:
                scores += gate[:, None] * tl.load(distances + (key[None, :] - query[:, None]))
            scores = tl.where(present[None, :], scores, float("-inf"))
            higher = tl.maximum(peak, tl.max(scores, 1))
            shares, fade = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
            peak, mass = higher, mass * fade + tl.sum(shares, 1)
            mixed = _dot(shares.to(queries.dtype), tl.load(keys + width, inside, 0.0), mixed * fade[:, None])
        tl.store(out + places, (mixed / mass[:, None]).to(out.dtype.element_ty), wanted)
