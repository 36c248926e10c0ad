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
from kmassets.frontends.encoder.products.product import whole_vectors


class RelativeKeys(NamedTuple):
    """What w2v-BERT adds to a key: a vector for each offset from its query. Further keys get the outermost ones."""

    vectors: Tensor
    reach: int
    """How many of them are for keys before the query."""


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, cores: Cores, bias: GatedBias | RelativeKeys | None = None
) -> Tensor:
    """(frames, heads * columns) from three float32 tensors of (frames, heads, columns)."""
    count, heads, size = queries.shape
    if not queries.shape == keys.shape == values.shape or queries.stride(2) != 1:
        raise ValueError(f"queries of shape {tuple(queries.shape)} do not fit their keys and values")
    padded, out = count + -count % PANEL, torch.zeros(count, heads, whole_vectors(size))
    mask = functional.pad(torch.zeros(count), (0, padded - count), value=-1e30)
    distances, gates = None, torch.zeros(heads, count)
    if isinstance(bias, GatedBias):
        distances = functional.pad(bias.distances.view(heads, 2 * count - 1), (0, LANES)).contiguous()
        gates.copy_(bias.gates(heads))
    vectors, reach = bias if isinstance(bias, RelativeKeys) else (torch.empty(0, size), 0)

    def attend_with(head: int) -> None:
        own_keys = functional.pad(keys[:, head], (0, 0, 0, padded - count)).reshape(-1, PANEL, size).mT.contiguous()
        own_values = functional.pad(values[:, head], (0, -size % PANEL)).reshape(count, -1, PANEL)
        own_values = own_values.transpose(0, 1).contiguous()
        attend_head(
            (queries[:, head].data_ptr(), 4 * queries.stride(0)),
            own_keys.data_ptr(),
            own_values.data_ptr(),
            (out[:, head].data_ptr(), 4 * out.stride(0)),
            (count, size),
            mask.numpy(),
            torch.empty(QUERIES, padded + 16).numpy(),
            0 if distances is None else distances[head].data_ptr(),
            gates[head].numpy(),
            (queries[:, head] @ vectors.T).numpy(),
            reach,
        )

    cores.map(attend_with, range(heads))
    return out[:, :, :size].flatten(1)


@cache
def prove_attention() -> None:
    """The kernel works a case of several panels before its first use."""
    parts = torch.from_numpy(trial_rows(PANEL + 5, 3 * (LANES + 3), np.float32) / 200).chunk(3, dim=1)
    queries, keys, values = (part.double() for part in parts)
    expected = (queries @ keys.T / (LANES + 3) ** 0.5).softmax(1) @ values
    found = attend(parts[0][:, None], parts[1][:, None], parts[2][:, None], ONE_CORE)
    require_right("an encoder's attention", (bool(((found - expected).abs() < 1e-4).all()), True))
