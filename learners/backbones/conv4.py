"""Conv-4 (Vinyals et al., NeurIPS 2016): four blocks of 64 filters, trained from scratch."""

from pathlib import Path

from torch import nn

from learners.backbones import BACKBONES, Architecture

FILTER_COUNT = 64


class Conv4(Architecture):
    def build(self, image_size: int, weights: Path | None) -> nn.Module:
        input_channels = (3, FILTER_COUNT, FILTER_COUNT, FILTER_COUNT)
        return nn.Sequential(*map(_build_block, input_channels), nn.Flatten())


def _build_block(in_channels: int) -> nn.Module:
    # Max pooling and ReLU commute, and pooling first reduces ReLU's input to a quarter.
    return nn.Sequential(
        nn.Conv2d(in_channels, FILTER_COUNT, 3, padding=1),
        nn.BatchNorm2d(FILTER_COUNT),
        nn.MaxPool2d(2),
        nn.ReLU(),
    )


BACKBONES.register("conv4")(Conv4())
