"""Optimizers for the inner loop, written without mutation so that they are differentiable."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
LION_BETAS = (0.9, 0.99)

GradientFunction = Callable[[list[Tensor], bool], Sequence[Tensor | None]]
"""Maps parameters and `create_graph` to the gradients of a loss."""


class InnerOptimizer:
    """Holds the moments of one adaptation.

    Args:
        lr_factors: One tensor per parameter, which multiplies `learning_rate` elementwise.
    """

    def __init__(self, name: str, learning_rate: float, lr_factors: Sequence[Tensor] = ()) -> None:
        self.name = name
        self.learning_rate = learning_rate
        self.lr_factors = lr_factors
        self.step_count = 0
        self.moments: dict[int, tuple[Tensor, ...]] = {}

    def step(
        self, parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]
    ) -> list[Tensor]:
        """Return the updated parameters. A gradient of None stands for zero."""
        self.step_count += 1
        return [
            parameter if gradient is None else self._update(index, parameter, gradient)
            for index, (parameter, gradient) in enumerate(zip(parameters, gradients, strict=True))
        ]

    def _update(self, index: int, parameter: Tensor, gradient: Tensor) -> Tensor:
        if self.name == "adam":
            direction = self._compute_adam_direction(index, gradient)
        elif self.name == "lion":
            direction = self._compute_lion_direction(index, gradient)
        else:
            direction = gradient
        if self.lr_factors:
            direction = self.lr_factors[index] * direction
        return parameter.sub(direction, alpha=self.learning_rate)

    def _compute_adam_direction(self, index: int, gradient: Tensor) -> Tensor:
        beta1, beta2 = ADAM_BETAS
        mean, square = self.moments.get(index) or [torch.zeros_like(gradient)] * 2
        # These moments are already bias-corrected, which saves passes over them.
        mean = mean.lerp(gradient, (1 - beta1) / (1 - beta1**self.step_count))
        square = square.lerp(gradient.square(), (1 - beta2) / (1 - beta2**self.step_count))
        self.moments[index] = mean, square
        # The square root has no derivative at zero, where dead units put many gradients.
        return mean / (square.clamp_min(1e-24).sqrt() + ADAM_EPSILON)

    def _compute_lion_direction(self, index: int, gradient: Tensor) -> Tensor:
        beta1, beta2 = LION_BETAS
        (mean,) = self.moments.get(index) or [torch.zeros_like(gradient)]
        self.moments[index] = ((1 - beta2) * gradient + beta2 * mean,)
        return torch.sign((1 - beta1) * gradient + beta1 * mean)


def checkpoint_gradients(
    compute_gradients: GradientFunction, parameters: list[Tensor]
) -> Sequence[Tensor | None]:
    """Return differentiable gradients whose autograd graph is recomputed in the backward pass."""
    return tuple(_CheckpointedGradients.apply(compute_gradients, *parameters))


class _CheckpointedGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, compute_gradients: GradientFunction, *parameters: Tensor) -> Any:
        ctx.compute_gradients = compute_gradients
        ctx.save_for_backward(*parameters)
        leaves = [parameter.detach().requires_grad_() for parameter in parameters]
        with torch.enable_grad():
            return tuple(compute_gradients(leaves, False))

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> Any:
        leaves = [parameter.detach().requires_grad_() for parameter in ctx.saved_tensors]
        with torch.enable_grad():
            gradients = ctx.compute_gradients(leaves, True)
        used = [index for index, gradient in enumerate(gradients) if gradient is not None]
        return None, *torch.autograd.grad(
            [gradients[index] for index in used],
            leaves,
            [grad_outputs[index] for index in used],
            allow_unused=True,
        )
