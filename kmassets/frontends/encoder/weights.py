"""A checkpoint's tensors by name, and the layers that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kmassets.frontends.encoder.layers import Layer, Layers


@dataclass(frozen=True)
class Weights:
    """The tensors whose names start with ``prefix``, as float32 copies on the device of ``layers``."""

    tensors: Mapping[str, Tensor]
    layers: Layers
    prefix: str = ""

    def under(self, name: str) -> "Weights":
        """The weights of a part."""
        return replace(self, prefix=f"{self.prefix}{name}.")

    def finer(self) -> "Weights":
        """The same tensors, whose layers are made in the precision of ``Layers.finer``."""
        return replace(self, layers=self.layers.finer())

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.prefix + name].to(self.layers.device, torch.float32, copy=True)

    def get(self, name: str) -> Tensor | None:
        """A tensor that only some models have."""
        return self[name] if name in self else None  # noqa: SIM401

    def linear(self, name: str, *, gelu: bool = False) -> Layer:
        """The linear layer of this name."""
        return self.layers.linear(self[f"{name}.weight"], self[f"{name}.bias"], gelu=gelu)

    def layer_norm(self, name: str, eps: float, *, gelu: bool = False) -> Layer:
        """The layer normalisation of this name."""
        return self.layers.layer_norm(self[f"{name}.weight"], self[f"{name}.bias"], eps, gelu=gelu)
