"""Image encoders. Each architecture module registers an `Architecture`."""

from learners.backbones.base import BACKBONES, Architecture

__all__ = ["BACKBONES", "Architecture"]
