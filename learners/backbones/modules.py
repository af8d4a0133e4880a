"""The modules that learners call to encode images."""

import torch
from torch import Tensor, nn

from learners.backbones.base import ChannelValues
from learners.backbones.spec import BackboneSpec
from learners.kernels.dispatch import apply_default_kernels
from learners.precision import Precision, enable_autocast


class Backbone(nn.Module):
    """Normalizes images and encodes them with `network`. `create_backbone` builds one."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        spec: BackboneSpec,
        network: nn.Module,
        precision: Precision,
        mean: ChannelValues,
        std: ChannelValues,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.precision = precision
        self.memory_format = torch.channels_last
        self.network = network
        self.network.to(memory_format=self.memory_format)
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map pixels in [0, 255], (..., channels, size, size), to fp32 (..., feature_dim)."""
        inputs = (images.flatten(0, -4) - self.mean) / self.std
        with enable_autocast(self.precision, inputs.device), apply_default_kernels(inputs.device):
            features = self.network(inputs.contiguous(memory_format=self.memory_format))
        return features.movedim(1, -1).to(inputs.dtype).unflatten(0, images.shape[:-3])


class PrecomputedFeatures(nn.Module):
    """Replaces a frozen backbone: the inputs are already rows of its feature table."""

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.spec = spec

    def forward(self, features: Tensor) -> Tensor:
        return features
