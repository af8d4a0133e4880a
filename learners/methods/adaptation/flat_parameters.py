"""Packs a module's parameters into vectors, so that an update takes a constant operator count."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

import torch
from torch import Tensor, nn

from learners.precision import Precision

ALIGNMENT = 128  # In elements. cuBLAS and cuDNN select slower kernels for unaligned weights.


@dataclass(frozen=True)
class _Entry:
    index: int
    """In `module.parameters()`."""
    name: str
    storage_shape: torch.Size


class FlatParameterLayout:
    """Maps the trainable parameters to at most two vectors, and those back to named views.

    With bf16, one vector holds the parameters of linear and convolution layers, which autocast
    would cast one by one. The other holds the rest, such as normalization scales.
    """

    def __init__(self, module: nn.Module, precision: Precision) -> None:
        cast_ids = {
            id(parameter)
            for layer in module.modules()
            if precision == "bf16" and type(layer) in (nn.Linear, nn.Conv2d)
            for parameter in layer.parameters(recurse=False)
        }
        self._entries: dict[torch.dtype | None, list[_Entry]] = {}
        for index, (name, parameter) in enumerate(module.named_parameters()):
            if parameter.requires_grad:
                compute_dtype = torch.bfloat16 if id(parameter) in cast_ids else None
                entry = _Entry(index, name, _to_storage_order(parameter).shape)
                self._entries.setdefault(compute_dtype, []).append(entry)
        for entries in self._entries.values():  # This order aligns the views without padding.
            entries.sort(key=lambda entry: -gcd(entry.storage_shape.numel(), ALIGNMENT))

    def pack(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Pack tensors with the order and shapes of `module.parameters()`, differentiably."""
        return [
            torch.cat([_to_storage_order(tensors[entry.index]).reshape(-1) for entry in entries])
            for entries in self._entries.values()
        ]

    def unpack(self, vectors: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return the parameter dictionary for `torch.func.functional_call`."""
        parameters = {}
        for (dtype, entries), vector in zip(self._entries.items(), vectors, strict=True):
            sizes = [entry.storage_shape.numel() for entry in entries]
            chunks = vector.to(dtype or vector.dtype).split(sizes)
            for entry, chunk in zip(entries, chunks, strict=True):
                view = chunk.view(entry.storage_shape)
                parameters[entry.name] = view.permute(0, 3, 1, 2) if view.ndim == 4 else view
        return parameters


def _to_storage_order(tensor: Tensor) -> Tensor:
    """Convolution weights are stored channels-last."""
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor
