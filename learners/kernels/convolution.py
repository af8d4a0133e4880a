"""A convolution whose derivatives, of first and second order, are as fast as itself."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from learners.precision import get_autocast_dtype


def convolve(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if isinstance(padding, str):
        return torch.conv2d(inputs, weight, bias, stride, padding, dilation, groups)
    if dtype := get_autocast_dtype(inputs.device):
        inputs = inputs.to(dtype)
        weight = weight.to(dtype)
        bias = None if bias is None else bias.to(dtype)
    pairs = [[size] * 2 if isinstance(size, int) else size for size in (stride, padding, dilation)]
    geometry = (*pairs, False, [0, 0], groups)
    return _Convolution.apply(inputs, weight, bias, geometry)


def convolve_if_depthwise(inputs: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    function: Any = convolve if weight.shape[1] == 1 else torch.conv2d
    return function(inputs, weight, *args, **kwargs)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, geometry: Any
    ) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.geometry = geometry
        return torch.convolution(inputs, weight, bias, *geometry)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        output_mask = ctx.needs_input_grad[:3]
        return *_Gradients.apply(grad_output, *ctx.saved_tensors, ctx.geometry, output_mask), None


class _Gradients(torch.autograd.Function):
    """A convolution's gradients are bilinear, so their gradients use the same kernels.

    PyTorch instead swaps the batch and channel dimensions and convolves with filters as large as
    the image, which is several times slower.
    """

    @staticmethod
    def forward(
        ctx: Any,
        grad_output: Tensor,
        inputs: Tensor,
        weight: Tensor,
        geometry: Any,
        output_mask: Any,
    ) -> Any:
        ctx.save_for_backward(grad_output, inputs, weight)
        ctx.geometry = geometry
        ctx.set_materialize_grads(False)
        return _compute_gradients(grad_output, inputs, weight, geometry, output_mask)

    @staticmethod
    def backward(
        ctx: Any, gg_input: Tensor | None, gg_weight: Tensor | None, gg_bias: Tensor | None
    ) -> Any:
        """Each `gg_*` is the gradient with respect to one first-order gradient."""
        grad_output, inputs, weight = ctx.saved_tensors
        gg_weight = torch.zeros_like(weight) if gg_weight is None else gg_weight
        gg_output = torch.convolution(inputs, gg_weight, gg_bias, *ctx.geometry)
        if gg_input is not None:
            gg_output += torch.convolution(gg_input, weight, None, *ctx.geometry)
        needs_grad = ctx.needs_input_grad
        output_mask = (needs_grad[1], needs_grad[2] and gg_input is not None, False)
        grad_input, grad_weight, _ = _compute_gradients(
            grad_output,
            inputs if gg_input is None else gg_input,
            gg_weight,
            ctx.geometry,
            output_mask,
        )
        return gg_output, grad_input, grad_weight, None, None


def _compute_gradients(
    grad_output: Tensor, inputs: Tensor, weight: Tensor, geometry: Any, output_mask: Any
) -> tuple[Tensor | None, ...]:
    """Return the gradients of the inputs, the weight and the bias that `output_mask` selects."""
    stride, padding, dilation, *_, groups = geometry
    kernel_size = weight.shape[-1]
    gradients: list[Tensor | None] = [None] * 3
    is_depthwise = 1 < groups == len(weight) == inputs.shape[1] and weight.shape[-2] == kernel_size
    has_same_padding = kernel_size % 2 and {*padding} == {kernel_size // 2} and {*dilation} == {1}
    if inputs.is_cpu and is_depthwise and has_same_padding:  # oneDNN is slow in these two cases.
        if output_mask[0] and {*stride} == {2}:
            gradients[0] = _compute_strided_input_gradient(grad_output, inputs, weight)
        if any(output_mask[1:]) and kernel_size > 3 and {*stride} == {1}:
            gradients[1] = _compute_large_kernel_gradient(grad_output, inputs, kernel_size)
            gradients[2] = grad_output.sum((0, 2, 3))
    missing = [output_mask[index] and gradients[index] is None for index in range(3)]
    if any(missing):
        native = torch.ops.aten.convolution_backward(
            grad_output, inputs, weight, [len(weight)], *geometry, missing
        )
        gradients = [native[index] if missing[index] else gradients[index] for index in range(3)]
    return tuple(gradients[index] if output_mask[index] else None for index in range(3))


def _compute_strided_input_gradient(grad_output: Tensor, inputs: Tensor, weight: Tensor) -> Tensor:
    dilated = torch.zeros_like(inputs)
    dilated[..., ::2, ::2] = grad_output
    return torch.conv2d(dilated, weight.flip(2, 3), None, 1, weight.shape[-1] // 2, 1, len(weight))


def _compute_large_kernel_gradient(grad_output: Tensor, inputs: Tensor, kernel_size: int) -> Tensor:
    """For each row of a kernel, multiply all pairs of columns, and sum the diagonals."""
    radius = kernel_size // 2
    height, width = inputs.shape[-2:]
    outputs = grad_output.permute(1, 2, 0, 3).flatten(1, 2).mT
    padded = functional.pad(inputs.permute(1, 2, 0, 3), (0, 0, 0, 0, radius, radius)).contiguous()
    products = [outputs @ padded[:, row : row + height].flatten(1, 2) for row in range(kernel_size)]
    columns = torch.arange(width)
    diagonals = (columns - columns[:, None]).view(-1, 1) == torch.arange(-radius, radius + 1)
    return (torch.stack(products, 1).flatten(2) @ diagonals.to(inputs.dtype))[:, None]
