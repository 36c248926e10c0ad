"""Attention as an operation on tensors, a head at a time."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kmassets.compiled.processor import LANES
from kmassets.compiled.proof import require_right, trial_rows
from kmassets.compiled.tile import PANEL
from kmassets.frontends.encoder.cores import ONE_CORE, Cores
from kmassets.frontends.encoder.layers import GatedBias
from kmassets.frontends.encoder.products.attention import QUERIES, attend_head
from kmassets.frontends.encoder.products.product import Product, Rounding, whole_vectors
from kmassets.frontends.encoder.products.rounding import MOST_COLUMNS

_MOST_KEYS = 512  # In a segment.


class RelativeKeys(NamedTuple):
    """What w2v-BERT adds to a key: a vector for each offset from its query. Further keys get the outermost ones."""

    vectors: Tensor
    reach: int
    """How many of them are for keys before the query."""


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    precision: str,
    cores: Cores,
    bias: GatedBias | RelativeKeys | None = None,
) -> Tensor:
    """Attend from three float32 tensors of (frames, heads, columns), giving (frames, heads * columns).

    Factors keep 16 bits in any ``precision`` but float32.
    """
    (count, heads, size), precision = queries.shape, "float32" if precision == "float32" else "16bit"
    if not queries.shape == keys.shape == values.shape or size > MOST_COLUMNS:
        raise ValueError(f"queries of shape {tuple(queries.shape)} are too wide, or do not fit their keys and values")
    segments = -(-count // _MOST_KEYS)
    segment = -(-count // (segments * PANEL)) * PANEL
    by_frame, by_segment, padded = Rounding(precision, size), Rounding(precision, segment), segments * segment
    # Keys and values are packed as weights are. Each head's fill whole panels.
    all_keys, all_values = torch.zeros(heads, padded, size), torch.zeros(heads, size + -size % PANEL, padded)
    all_keys[:, :count], all_values[:, :size, :count] = keys.transpose(0, 1), values.permute(1, 2, 0)
    key_panels = Product(by_frame, all_keys.flatten(0, 1)).panels.unflatten(0, (heads, -1))
    value_panels = Product(by_segment, all_values.flatten(0, 1)).panels.unflatten(0, (heads, -1))
    codes = by_frame(queries.flatten(0, 1)).view(count, heads, -1)

    out, mask = torch.zeros(count, heads, whole_vectors(size)), np.zeros(padded, np.float32)
    mask[count:] = -1e30
    distances, gates = None, np.zeros((heads, count), np.float32)
    if isinstance(bias, GatedBias):
        distances = functional.pad(bias.distances.view(heads, 2 * count - 1), (0, padded - count)).contiguous()
        gates[:] = bias.gates(heads).numpy()
    near, reach = np.empty((heads, count, 0), np.float32), 0
    if isinstance(bias, RelativeKeys):
        product = Product(by_frame, bias.vectors)(codes.view(count * heads, 1, -1))
        near, reach = product.unflatten(0, (count, heads)).transpose(0, 1).contiguous().numpy(), bias.reach

    def at(tensor: Tensor, axis: int, head: int) -> int:
        return tensor.data_ptr() + 4 * head * tensor.stride(axis)

    def attend_with(head: int) -> None:
        attend_head(
            by_frame.element,
            (at(codes, 1, head), 4 * codes.stride(0), by_frame.words),
            (at(key_panels, 0, head), 4 * PANEL * key_panels.shape[3]),
            (at(value_panels, 0, head), 4 * PANEL * value_panels.shape[3], segment),
            (at(out, 1, head), 4 * out.stride(0), out.shape[2]),
            size**-0.5,
            mask,
            torch.empty(2 * QUERIES, padded + 16).numpy(),
            0 if distances is None else at(distances, 0, head),
            gates[head],
            near[head],
            reach,
        )

    cores.map(attend_with, range(heads))
    return out[:, :, :size].flatten(1)


@cache
def prove_attention(precision: str) -> None:
    """Check the kernel on a case of several panels, before its first use."""
    parts = torch.from_numpy(trial_rows(PANEL + 5, 3 * (LANES + 3), np.float32) / 200).chunk(3, dim=1)
    queries, keys, values = (part.double() for part in parts)
    expected = (queries @ keys.T / (LANES + 3) ** 0.5).softmax(1) @ values
    found = attend(parts[0][:, None], parts[1][:, None], parts[2][:, None], precision, ONE_CORE)
    require_right("an encoder's attention", (bool(((found - expected).abs() < 5e-3).all()), True))
