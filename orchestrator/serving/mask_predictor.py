"""The interface and the tensor operations that segmentation and registration share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from data_prep.cache import load_memmap
from data_prep.datasets.dataset import Dataset
from data_prep.io.archives import open_file
from data_prep.io.images import decode_image
from learners.data.batch import EpisodeBatch
from learners.data.loaders import load_images
from learners.engine.runtime import select_device


class MaskPredictor(ABC):
    """A learner that has adapted to a support set of images with masks."""

    @abstractmethod
    def predict(self, images: Tensor) -> Tensor:
        """Return outputs of shape (images, output channels, size, size).

        Args:
            images: Preprocessed pixels in [0, 255], (images, channels, size, size).
        """

    @abstractmethod
    def render_images(self, output: Tensor) -> dict[str, Tensor]:
        """Return uint8 images, (channels, height, width), keyed by output subdirectory.

        Args:
            output: One image's output at its original size, (output channels, height, width).
        """


def load_support_by_structure(support_set: Dataset) -> Tensor:
    """Return (structures, shots, channels + 1, size, size). The last channel is the mask."""
    rows = np.stack([group.index for _, group in support_set.table.groupby("label")])
    images = load_images(load_memmap(support_set.store), rows.ravel(), select_device())
    return images.unflatten(0, rows.shape)


def build_support_batch(
    support: Tensor, masks: Tensor, unlabelled: Tensor | None = None
) -> EpisodeBatch:
    """Build one episode with one way and no queries."""
    labels = torch.zeros(1, 1, dtype=torch.int64, device=support.device)
    empty_query = support[None, :0]
    return EpisodeBatch(
        support[None, None],
        empty_query,
        labels,
        classes=labels,
        unlabelled=unlabelled,
        masks=masks[None, None],
    )


def load_original_image(path: str, *, colour: bool) -> Tensor:
    """Decode a file without preprocessing, to (1, channels, height, width)."""
    with open_file(path) as file:
        return torch.tensor(np.atleast_3d(decode_image(file, colour=colour))).movedim(-1, 0)[None]


def resize_images(images: Tensor, size: Sequence[int]) -> Tensor:
    is_downsampling = images.shape[-1] > size[-1]
    return interpolate(images.float().cpu(), size, mode="bilinear", antialias=is_downsampling)


def render_masks(structure_names: Sequence[str], masks: Tensor) -> dict[str, Tensor]:
    """Convert boolean masks, (structures, height, width), to one uint8 image per structure."""
    return dict(zip(structure_names, 255 * masks[:, None].byte(), strict=True))
