"""BatchNorm with the support's statistics or stored ones, built from PyTorch's fused kernels.

Composed from elementwise operations, as PyTorch composes BatchNorm's second derivative, it would
take several times as long as the convolutions.

With z the standardized inputs, r = 1 / std and m values per channel, the gradient of the inputs
is weight * r * P(g), where P(g) = g - mean(g) - z * mean(g * z).
"""

from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class Statistics:
    """The per-channel mean and 1 / sqrt(variance + eps) that standardize the inputs."""

    def __init__(self, mean: Tensor, inverse_std: Tensor, eps: float) -> None:
        self.mean = mean
        self.inverse_std = inverse_std
        self.eps = eps

    @classmethod
    def from_variance(cls, mean: Tensor, variance: Tensor, eps: float) -> "Statistics":
        statistics = cls(mean, (variance + eps).rsqrt(), eps)
        statistics.variance = variance
        return statistics

    @cached_property
    def variance(self) -> Tensor:
        return self.inverse_std**-2 - self.eps

    def apply_affine(self, inputs: Tensor, scale: Tensor, shift: Tensor | None) -> Tensor:
        """Return scale * z + shift."""
        return torch.native_batch_norm(
            inputs, scale, shift, self.mean, self.variance, False, 0, self.eps
        )[0]

    def compute_gradients(
        self, grad_output: Tensor, inputs: Tensor, weight: Tensor, *, project: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return weight * r * P(g), or weight * r * g; then sum(g * z) and sum(g)."""
        running = (None, None) if project else (self.mean, self.variance)
        statistics = (*running, self.mean, self.inverse_std)
        if inputs.ndim == 4 and not inputs.is_contiguous():  # Mixed layouts are ten times slower.
            grad_output = grad_output.contiguous(memory_format=torch.channels_last)
        return torch.ops.aten.native_batch_norm_backward(
            grad_output, inputs, weight, *statistics, project, self.eps, [True] * 3
        )

    def get_identity(self) -> "Statistics":
        return _get_identity_statistics(len(self.mean), self.mean.dtype, self.mean.device, self.eps)


@cache
def _get_identity_statistics(
    channel_count: int, dtype: torch.dtype, device: torch.device, eps: float
) -> Statistics:
    # A blocking copy, because all streams share these tensors.
    values = torch.tensor([0, 1, 1 - eps], dtype=dtype).repeat_interleave(channel_count).to(device)
    mean, inverse_std, variance = values.split(channel_count)
    statistics = Statistics(mean, inverse_std, eps)
    statistics.variance = variance
    return statistics


class SupportBatchNorm(torch.autograd.Function):
    """Differentiable twice if all images are support, and once otherwise."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, support_count: int, eps: float
    ) -> Tensor:
        outputs, mean, inverse_std = torch.native_batch_norm(
            inputs[:support_count], weight, bias, None, None, True, 0, eps
        )
        ctx.save_for_backward(inputs, weight)
        ctx.support_count = support_count
        ctx.statistics = Statistics(mean, inverse_std, eps)
        return (
            outputs
            if support_count == len(inputs)
            else ctx.statistics.apply_affine(inputs, weight, bias)
        )

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        inputs, weight = ctx.saved_tensors
        statistics = ctx.statistics
        if ctx.support_count == len(inputs):
            return *_Gradients.apply(grad_output, inputs, weight, statistics), None, None
        assert not torch.is_grad_enabled()
        grad_input, grad_weight, grad_bias = statistics.compute_gradients(
            grad_output, inputs, weight, project=False
        )
        # Every image's gradient reaches the support through the statistics.
        support = inputs[: ctx.support_count]
        coefficient = -weight * statistics.inverse_std / _count_values_per_channel(support)
        grad_input[: ctx.support_count] += statistics.apply_affine(
            support, coefficient * grad_weight, coefficient * grad_bias
        )
        return grad_input, grad_weight, grad_bias, None, None


class _Gradients(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, grad_output: Tensor, inputs: Tensor, weight: Tensor, statistics: Statistics
    ) -> Any:
        grad_input, grad_weight, grad_bias = statistics.compute_gradients(
            grad_output, inputs, weight, project=True
        )
        ctx.save_for_backward(grad_output, inputs, weight, grad_weight, grad_bias)
        ctx.statistics = statistics
        return grad_input, grad_weight, grad_bias

    @staticmethod
    def backward(ctx: Any, u: Tensor, a: Tensor, b: Tensor) -> Any:
        """Differentiate sum(u * weight * r * P(g)) + a * sum(g * z) + b * sum(g)."""
        g, inputs, weight, sum_gz, sum_g = ctx.saved_tensors
        statistics: Statistics = ctx.statistics
        r = statistics.inverse_std
        m = _count_values_per_channel(inputs)
        grad_g, sum_uz, sum_u = statistics.compute_gradients(u, inputs, weight, project=True)
        grad_g += statistics.apply_affine(inputs, a, b)

        sum_ug = statistics.get_identity().compute_gradients(u, g, weight, project=False)[1]
        grad_weight = r * (sum_ug - (sum_u * sum_g + sum_uz * sum_gz) / m)

        coefficient = -weight * r / m
        grad_input = statistics.apply_affine(inputs, coefficient * grad_weight, None)
        grad_input += statistics.compute_gradients(
            g, inputs, a + coefficient * sum_uz, project=True
        )[0]
        grad_input += statistics.compute_gradients(u, inputs, coefficient * sum_gz, project=True)[0]
        return grad_g, grad_input, grad_weight, None


def apply_stored_batch_norm(
    inputs: Tensor, mean: Tensor, variance: Tensor, **options: Any
) -> Tensor:
    if options["training"] or options["weight"] is None:
        return functional.batch_norm(inputs, mean, variance, **options)
    statistics = Statistics.from_variance(mean, variance, options["eps"])
    return _StoredBatchNorm.apply(inputs, options["weight"], options["bias"], statistics)


class _StoredBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, statistics: Statistics
    ) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.statistics = statistics
        return statistics.apply_affine(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        return *_StoredGradients.apply(grad_output, *ctx.saved_tensors, ctx.statistics), None


class _StoredGradients(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, grad_output: Tensor, inputs: Tensor, weight: Tensor, statistics: Statistics
    ) -> Any:
        ctx.save_for_backward(grad_output, inputs, weight)
        ctx.statistics = statistics
        return statistics.compute_gradients(grad_output, inputs, weight, project=False)

    @staticmethod
    def backward(ctx: Any, u: Tensor, a: Tensor, b: Tensor) -> Any:
        """Differentiate sum(u * weight * r * g) + a * sum(g * z) + b * sum(g)."""
        g, inputs, weight = ctx.saved_tensors
        statistics = ctx.statistics
        r = statistics.inverse_std
        identity = statistics.get_identity()
        grad_g, sum_ug, _ = identity.compute_gradients(u, g, weight * r, project=False)
        grad_g += statistics.apply_affine(inputs, a, b)
        return grad_g, identity.apply_affine(g, a * r, None), r * sum_ug, None


def _count_values_per_channel(inputs: Tensor) -> int:
    return inputs.numel() // inputs.shape[1]
