"""GroupNorm whose gradient uses BatchNorm's kernels, which are ten times faster on large maps."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from learners.kernels.batch_norm import Statistics

MIN_PIXEL_COUNT = 2048


def group_norm(inputs: Tensor, groups: int, **options: Any) -> Tensor:
    is_large = inputs.ndim == 4 and inputs[0, 0].numel() >= MIN_PIXEL_COUNT
    if not is_large or options["weight"] is None or options["bias"] is None:
        return functional.group_norm(inputs, groups, **options)
    inputs = inputs.contiguous(memory_format=torch.channels_last)
    return _GroupNorm.apply(inputs, options["weight"], options["bias"], groups, options["eps"])


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
    ) -> Tensor:
        sizes = len(inputs), len(weight), inputs[0, 0].numel(), groups
        outputs, *statistics = torch.native_group_norm(inputs, weight, bias, *sizes, eps)
        by_channel = (values.repeat_interleave(len(weight) // groups, 1) for values in statistics)
        ctx.save_for_backward(inputs, weight, *by_channel)
        ctx.groups = groups
        ctx.eps = eps
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        inputs, weight, means, inverse_stds = ctx.saved_tensors
        grad_input = torch.empty_like(inputs)
        grad_affine = weight.new_zeros(2, len(weight))
        for index, (mean, inverse_std) in enumerate(zip(means, inverse_stds, strict=True)):
            statistics = Statistics(mean, inverse_std, ctx.eps)
            image = slice(index, index + 1)
            direct, *sums = statistics.compute_gradients(
                grad_output[image], inputs[image], weight, project=False
            )
            image_grad_affine = torch.stack(sums)
            grad_affine += image_grad_affine
            # Each value also changes its group's mean and variance.
            grouped = (weight * image_grad_affine).unflatten(1, (ctx.groups, -1))
            group_means = grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)
            scale, shift = -inverse_std * group_means / inputs[0, 0].numel()
            indirect = statistics.apply_affine(inputs[image], scale, shift)
            torch.add(direct, indirect, out=grad_input[image])
        return grad_input, *grad_affine, None, None
