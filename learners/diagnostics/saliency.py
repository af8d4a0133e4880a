"""Grad-CAM and guided backpropagation (Selvaraju et al., ICCV 2017), for any learner."""

from collections.abc import Callable
from math import isqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

ACTIVATION_FUNCTIONS = (functional.relu, functional.hardtanh, functional.gelu, functional.silu)

ScoreFunction = Callable[[Tensor], Tensor]
"""Maps a batch of images to one scalar per image."""


def compute_grad_cam(
    score_images: ScoreFunction, images: Tensor, backbone: nn.Module, feature_dim: int
) -> Tensor:
    """Return heatmaps, (images, height, width), of the last feature map that affects the score."""
    outputs: list[Tensor] = []

    def record_output(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.requires_grad:
            outputs.append(output)

    hooks = [module.register_forward_hook(record_output) for module in list(backbone.modules())[1:]]
    try:
        total_score = score_images(images.clone().requires_grad_()).sum()
    finally:
        for hook in hooks:
            hook.remove()
    for output in reversed(outputs):
        activations = _view_as_feature_map(output, feature_dim)
        if activations is None:
            continue
        (output_gradient,) = torch.autograd.grad(
            total_score, output, retain_graph=True, materialize_grads=True
        )
        # A learner can prepend its support set to the backbone's batch.
        activations = activations[-len(images) :]
        gradients = _view_as_feature_map(output_gradient[-len(images) :], feature_dim)
        assert gradients is not None
        if gradients.any():  # A transformer's final patch tokens do not affect its class token.
            channel_weights = gradients.float().mean((2, 3), keepdim=True)
            return (channel_weights * activations).sum(1).relu().detach()
    return images.new_zeros(len(images), 1, 1)


def compute_guided_gradients(score_images: ScoreFunction, images: Tensor) -> Tensor:
    """Return the gradient of the score with respect to `images`, by guided backpropagation."""
    images = images.clone().requires_grad_()
    with _GuidedBackpropagationMode():
        total_score = score_images(images).sum()
    return torch.autograd.grad(total_score, images)[0]


def _view_as_feature_map(output: Tensor, feature_dim: int) -> Tensor | None:
    """Return (images, channels, height, width) if `output` is a square map or patch sequence."""
    shape = output.shape
    if output.ndim == 4 and shape[2] == shape[3] > 1:
        return output
    if output.ndim == 4 and shape[1] == shape[2] > 1 and shape[3] == feature_dim:
        return output.permute(0, 3, 1, 2)
    if output.ndim == 3 and shape[2] == feature_dim and (grid_size := isqrt(shape[1])) > 1:
        return output[:, -(grid_size**2) :].mT.unflatten(2, (grid_size, grid_size))
    return None


class _GuidedBackpropagationMode(TorchFunctionMode):
    """Propagates only positive gradients through activation functions."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in ACTIVATION_FUNCTIONS and result.ndim > 2 and result.requires_grad:
            result.register_hook(torch.relu)
        return result
