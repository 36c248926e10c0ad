"""Our attention kernel in the place of transformers' own, which keeps every score of every head in memory."""

from functools import partial
from typing import Any

from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from kmassets.frontends.encoder.layers import Layers
from kmassets.frontends.encoder.products.heads import RelativeKeys, attend

# ruff: noqa: ANN401  transformers' modules have attributes of any type.
_NAME = "kmassets"


def replace_attention(model: Any, layers: Layers) -> bool:
    """Change a model in place. Returns whether no attention is left that holds all its scores."""
    for module in model.modules():
        module.kmassets_attend = partial(attend, precision=layers.precision, cores=layers.cores)
        if getattr(module, "position_embeddings_type", None) == "relative_key" and hasattr(module, "linear_q"):
            module.forward = partial(_with_relative_keys, module)
    AttentionInterface.register(_NAME, _plain)
    if is_replaced := model.config._attn_implementation == "sdpa":  # noqa: SLF001
        model.config._attn_implementation = _NAME  # noqa: SLF001
    return bool(is_replaced) and getattr(model.config, "position_embeddings_type", None) != "relative"


def _plain(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **more: Any
) -> tuple[Tensor, None]:
    """Ordinary attention, from tensors of (1, heads, frames, columns) to one of (1, frames, heads, columns)."""
    if attention_mask is not None or more.get("position_bias") is not None or query.shape != key.shape:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **more)
    size = query.shape[3]
    if (scaling := more.get("scaling")) not in {None, size**-0.5}:
        query = query * (scaling * size**0.5)
    queries, keys, values = (each[0].transpose(0, 1) for each in (query, key, value))
    return module.kmassets_attend(queries, keys, values).view(1, *queries.shape), None


def _with_relative_keys(module: Any, hidden_states: Tensor, **_: object) -> tuple[Tensor, None]:
    """Compute w2v-BERT's attention, for one waveform and so with no mask."""
    queries, keys, values = (
        linear(hidden_states[0]).unflatten(1, (module.num_heads, -1))
        for linear in (module.linear_q, module.linear_k, module.linear_v)
    )
    bias = RelativeKeys(module.distance_embedding.weight.detach(), module.left_max_position_embeddings)
    return module.linear_out(module.kmassets_attend(queries, keys, values, bias=bias))[None], None
