"""Each replacement kernel has the values and the derivatives of PyTorch's operation."""

from contextlib import nullcontext

import pytest
import timm
import torch
from torch import nn

from learners.backbones.base import BACKBONES
from learners.kernels.dispatch import disable_kernel_overrides, override_kernels
from tests.builders import every_device

NETWORKS = {
    "densenet": lambda: timm.models.DenseNet(4, (2, 3), num_classes=3),
    "resnet": lambda: timm.create_model("test_resnet", num_classes=3),
    "mobilenet": lambda: timm.create_model("mobilenetv2_035", num_classes=3),
    "convnext": lambda: timm.create_model("test_convnext", num_classes=3, ls_init_value=1.0),
    "vit": lambda: timm.create_model("test_vit", num_classes=3, img_size=32),
    "unet": lambda: BACKBONES["unet"].build(48, None),
    "odd sizes": lambda: nn.Sequential(
        nn.Conv2d(3, 4, 2),
        nn.Conv2d(4, 4, 5, 2, 2, groups=4),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.Conv2d(4, 4, (3, 2)),
        nn.Conv2d(4, 4, 5, 1, 2, groups=4),
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("second_order", [False, True])
@every_device
def test_replacement_kernels_equal_native_ones(name, second_order, device):
    torch.manual_seed(0)
    network = NETWORKS[name]().double().to(device, memory_format=torch.channels_last)
    image_size = 48 if name == "unet" else 32  # Small maps use PyTorch's GroupNorm.
    images = (
        torch.randn(3, 3, image_size, image_size)
        .double()
        .to(device, memory_format=torch.channels_last)
    )
    weights = list(network.parameters())
    results = []
    with torch.no_grad():
        for weight in (weight for weight in weights if weight.ndim == 1):
            weight += 0.2 * torch.randn_like(weight)
        network(images)  # Moves the stored statistics off 0 and 1.
    for kernel_context in (nullcontext(), disable_kernel_overrides()):
        with kernel_context, override_kernels(device, second_order=second_order):
            outputs = network.eval()(images)
        gradients = torch.autograd.grad(outputs.sin().sum(), weights, create_graph=second_order)
        if second_order:
            size = sum(gradient.square().sum() for gradient in gradients)
            gradients += torch.autograd.grad(size, weights, materialize_grads=True)
        results.append([outputs, *gradients])
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-8)
