"""Ensembles, named `first+second`, which concatenate the features of several backbones."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from learners.backbones.base import Architecture, ChannelValues
from learners.backbones.modules import Backbone
from learners.backbones.spec import BackboneSpec
from learners.precision import Precision, get_autocast_dtype

FEATURE_NORM = 10.0  # The L2 norm of each member's features, so that all have equal weight.


@dataclass(frozen=True)
class Ensemble(Architecture):
    members: list[BackboneSpec]
    create_backbone: Callable[..., Backbone]
    """`factory.create_backbone`, passed in because that module imports this one."""

    def build(self, image_size: int, weights: Path | None) -> nn.Module:
        return _EnsembleNetwork(
            self.create_backbone(member, "fp32", load_weights=bool(weights))
            for member in self.members
        )

    def normalization(self) -> tuple[ChannelValues, ChannelValues]:
        return (0, 0, 0), (1 / 255,) * 3  # The identity, because each member normalizes its input.


class _EnsembleNetwork(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        precision: Precision = "bf16" if get_autocast_dtype(images.device) else "fp32"
        for member in self:
            assert isinstance(member, Backbone)
            member.precision = precision
        return FEATURE_NORM * torch.cat([normalize(member(images)) for member in self], dim=1)
