"""Piecewise linear operations whose derivatives keep the channels-last layout.

Their second derivatives are zero. PyTorch writes those zeros out in the other layout and adds them
up, which sends every later kernel down its slow path.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def relu(inputs: Tensor, inplace: bool = False) -> Tensor:
    apply_derivative = partial(torch.ops.aten.threshold_backward, threshold=0)
    return _Clamp.apply(inputs, inplace, (0, None), apply_derivative)


def hardtanh(
    inputs: Tensor, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Tensor:
    apply_derivative = partial(torch.ops.aten.hardtanh_backward, min_val=min_val, max_val=max_val)
    return _Clamp.apply(inputs, inplace, (min_val, max_val), apply_derivative)


def average_pool(inputs: Tensor, output_size: Any) -> Tensor:
    if output_size not in (1, (1, 1)) or inputs.ndim != 4:
        return functional.adaptive_avg_pool2d(inputs, output_size)
    return inputs.permute(0, 2, 3, 1).mean((1, 2))[..., None, None]


def max_pool(inputs: Tensor, kernel_size: Any, **options: Any) -> Tensor:
    stride = options["stride"] or kernel_size
    geometry = kernel_size, stride, options["padding"], options["dilation"], options["ceil_mode"]
    return _MaxPool.apply(inputs, geometry)


def concatenate(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _Concatenation.apply(dim, *tensors)


class _Linear(torch.autograd.Function):
    """A fixed linear map, given with its transpose."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        apply: Callable[[Tensor], Tensor],
        transpose: Callable[[Tensor], Tensor],
    ) -> Tensor:
        ctx.transpose = transpose
        return apply(inputs)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        return ctx.transpose(grad_output), None, None


class _Clamp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, inplace: bool, bounds: Any, apply_derivative: Any
    ) -> Tensor:
        if inplace:
            ctx.mark_dirty(inputs)
        outputs = inputs.clamp_(*bounds) if inplace else inputs.clamp(*bounds)
        ctx.save_for_backward(outputs)
        ctx.apply_derivative = apply_derivative
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        return ctx.apply_derivative(grad_output, ctx.saved_tensors[0].detach()), None, None, None


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, geometry: Any) -> Tensor:
        outputs, indices = torch.ops.aten.max_pool2d_with_indices(inputs, *geometry)
        ctx.save_for_backward(inputs, indices)
        ctx.geometry = geometry
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        inputs, indices = ctx.saved_tensors
        geometry = ctx.geometry

        def scatter(values: Tensor) -> Tensor:
            return torch.ops.aten.max_pool2d_with_indices_backward(
                values, inputs, *geometry, indices
            )

        def gather(values: Tensor) -> Tensor:
            pixels = values.permute(0, 2, 3, 1).flatten(1, 2)
            selected = pixels.gather(1, indices.permute(0, 2, 3, 1).flatten(1, 2))
            return selected.unflatten(1, indices.shape[2:]).permute(0, 3, 1, 2)

        return _Linear.apply(grad_output, scatter, gather), None


class _Concatenation(torch.autograd.Function):
    """PyTorch slices the gradient, and then pads the gradient of each slice to the full size."""

    @staticmethod
    def forward(ctx: Any, dim: int, *tensors: Tensor) -> Tensor:
        ctx.dim = dim
        ctx.sizes = [tensor.shape[dim] for tensor in tensors]
        return torch.cat(tensors, dim)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        return None, *grad_output.split(ctx.sizes, ctx.dim)
