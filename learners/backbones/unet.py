"""U-Nets (Ronneberger, Fischer and Brox, MICCAI 2015), for segmentation and registration.

GroupNorm makes each image's output independent of the rest of its batch. Each block also receives
pixel coordinates, because structures such as the two lungs differ mainly in position.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from learners.backbones.base import BACKBONES, Architecture
from learners.backbones.timm_models import TimmModel

STAGE_CHANNELS = (16, 32, 48, 64, 64)
FEATURE_DIM = 32


class _CoordConvBlock(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        convolution = nn.Conv2d(in_channels + 2, out_channels, 3, stride, 1, bias=False)
        super().__init__(convolution, nn.GroupNorm(4, out_channels), nn.ReLU())

    def forward(self, input: Tensor) -> Tensor:
        grid = _get_coordinate_grid(input.shape[-1], input.dtype, input.device)
        return super().forward(_concatenate_channels(input, grid.expand(len(input), -1, -1, -1)))


@cache
def _get_coordinate_grid(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    axis = torch.linspace(-1, 1, size)
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="ij"), dim=-1)
    return grid.movedim(-1, 0).to(device, dtype)


class _Encoder(nn.ModuleList):
    def __init__(self) -> None:
        super().__init__([_CoordConvBlock(3, STAGE_CHANNELS[0])])
        self.extend(
            nn.Sequential(
                _CoordConvBlock(in_channels, out_channels, stride=2),
                _CoordConvBlock(out_channels, out_channels),
            )
            for in_channels, out_channels in pairwise(STAGE_CHANNELS)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = [images]
        for stage in self:
            feature_maps.append(stage(feature_maps[-1]))
        return feature_maps[1:]


class UNet(nn.Module):
    """`encoder` returns feature maps with `encoder_channels`, from high to low resolution."""

    def __init__(self, encoder: nn.Module, encoder_channels: Sequence[int]) -> None:
        super().__init__()
        self.encoder = encoder
        decoder_channels = [*STAGE_CHANNELS[: len(encoder_channels) - 1], encoder_channels[-1]]
        self.decoder = nn.ModuleList(
            _CoordConvBlock(skip_channels + upsampled_channels, out_channels)
            for skip_channels, (out_channels, upsampled_channels) in zip(
                encoder_channels, pairwise(decoder_channels), strict=False
            )
        )
        self.features = nn.Conv2d(STAGE_CHANNELS[0], FEATURE_DIM, 1)

    def forward(self, images: Tensor) -> Tensor:
        *skips, hidden = self.encoder(images)
        for block, skip in zip(reversed(self.decoder), reversed(skips), strict=True):
            hidden = block(_concatenate_channels(_resize_like(hidden, skip), skip))
        return _resize_like(self.features(hidden), images)


def _concatenate_channels(first: Tensor, second: Tensor) -> Tensor:
    """The result has the channels-last memory format and the dtype of `first`."""
    return torch.cat([first.movedim(1, -1), second.movedim(1, -1).to(first)], -1).movedim(-1, 1)


def _resize_like(feature_map: Tensor, reference: Tensor) -> Tensor:
    if feature_map.shape[2:] == reference.shape[2:]:
        return feature_map
    return interpolate(feature_map, reference.shape[2:], mode="bilinear")


class PlainUNet(Architecture):
    dense = True

    def build(self, image_size: int, weights: Path | None) -> nn.Module:
        return UNet(_Encoder(), STAGE_CHANNELS)


@dataclass(frozen=True)
class TimmUNet(TimmModel):
    dense = True

    def build(self, image_size: int, weights: Path | None) -> nn.Module:
        encoder = super().build(image_size, weights)
        with torch.random.fork_rng(devices=[], enabled=bool(weights)):
            if weights:  # The decoder is cached with the encoder, so it must not depend on a trial.
                torch.default_generator.manual_seed(0)
            return UNet(encoder, encoder.feature_info.channels())  # type: ignore[operator, union-attr]


BACKBONES.register("unet")(PlainUNet())
BACKBONES.register("unet_resnet18")(
    TimmUNet("resnet18.a1_in1k", {"features_only": True, "out_indices": (0, 1, 2, 3)})
)
