"""The `Architecture` interface and its registry."""

from abc import ABC, abstractmethod
from pathlib import Path

from torch import nn

from data_prep.registry import Registry

ChannelValues = tuple[float, ...]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Architecture(ABC):
    """A network without its classifier, and the source of its pretrained weights."""

    dense = False
    """Whether the network outputs one feature vector per pixel."""
    capture_safe = False
    """A plugin sets this to have its network captured in CUDA graphs. See docs/own-code.md."""

    @abstractmethod
    def build(self, image_size: int, weights: Path | None) -> nn.Module:
        """Create the network.

        Args:
            image_size: Height and width of the input images, in pixels.
            weights: The pretrained weights to load, or None for random initialization.

        Returns:
            A module from normalized images, (batch, 3, image_size, image_size), to features,
            (batch, feature_dim), or (batch, feature_dim, image_size, image_size) if `dense`.
        """

    @property
    def has_weights(self) -> bool:
        """Whether `fetch_weights` is implemented."""
        return False

    @property
    def pretraining(self) -> str:
        """The name of the pretraining dataset, or an empty string if it is unknown."""
        return ""

    def fetch_weights(self) -> Path:
        """Return the path of the weights file. Download it only if there is no local copy."""
        raise NotImplementedError

    def normalization(self) -> tuple[ChannelValues, ChannelValues]:
        """Return the per-channel mean and standard deviation for pixel values in [0, 1]."""
        return IMAGENET_MEAN, IMAGENET_STD


BACKBONES: Registry[Architecture] = Registry("backbone", "learners.backbones")
