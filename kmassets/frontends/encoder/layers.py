"""Linear maps and normalisations of (frames, channels) tensors, built from a checkpoint's weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Layer = Callable[[Tensor], Tensor]

_TYPICAL_ROWS = 512


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether oneDNN can do the products. torch's default library runs at under half its speed on AMD processors."""
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in {"AVX2", "AVX512"}
        and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())  # noqa: SLF001
    )


def linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype, *, gelu: bool = False) -> Layer:
    """``rows @ weight.T + bias`` in ``dtype``, then GELU if asked."""
    weight, bias = weight.to(dtype).contiguous(), None if bias is None else bias.to(dtype)
    if not has_onednn(weight.device, dtype):
        activation = functional.gelu if gelu else torch.nn.Identity()
        return lambda rows: activation(functional.linear(rows.to(dtype), weight, bias))
    # The operators that torch.compile emits for frozen models: weights packed once, and GELU fused.
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)  # noqa: SLF001
    product = torch.ops.mkldnn._linear_pointwise.default  # noqa: SLF001
    return lambda rows: product(rows.to(dtype).contiguous(), packed, bias, "gelu" if gelu else "none", [], "none")


@dataclass(frozen=True)
class Weights:
    """The tensors whose names start with ``prefix``. Products are made in ``dtype``; all else stays float32."""

    tensors: Mapping[str, Tensor]
    device: torch.device
    dtype: torch.dtype
    prefix: str = ""

    def under(self, name: str) -> "Weights":
        """The weights of a part."""
        return Weights(self.tensors, self.device, self.dtype, f"{self.prefix}{name}.")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.prefix + name].to(self.device, torch.float32, copy=True)

    def get(self, name: str) -> Tensor | None:
        """A tensor that only some models have."""
        return self[name] if name in self else None  # noqa: SIM401

    def linear(self, name: str, *, gelu: bool = False) -> Layer:
        """The linear layer of this name."""
        return linear(self[f"{name}.weight"], self[f"{name}.bias"], self.dtype, gelu=gelu)

    def layer_norm(self, name: str, eps: float) -> Layer:
        """The layer normalisation of this name."""
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        normalise = partial(functional.layer_norm, normalized_shape=weight.shape, weight=weight, bias=bias, eps=eps)
        return lambda rows: normalise(rows.float())
