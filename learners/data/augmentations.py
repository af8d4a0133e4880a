"""Batched random augmentations of training episodes, computed on their device.

Images have the shape (..., channels, size, size) and values from 0 to 255.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from learners.data.batch import EpisodeBatch

MAX_ROTATION_RADIANS = 0.26
MAX_ZOOM = 0.15
MAX_SHIFT_FRACTION = 0.08
MAX_LOG_GAMMA = 0.3
MAX_CONTRAST_CHANGE = 0.25
MAX_BRIGHTNESS_CHANGE = 0.1
CUTOUT_SIZE_FRACTION = 1 / 3
CUTOUT_FILL_VALUE = 128


def apply_random_affine(images: Tensor) -> Tensor:
    """Rotate, zoom and shift each image. There is no flip, because laterality matters."""
    flat = images.flatten(0, -4)
    rotation, zoom, x, y = (2 * torch.rand(4, len(flat), device=flat.device) - 1).to(flat)
    angle = MAX_ROTATION_RADIANS * rotation
    scale = 1 + MAX_ZOOM * zoom
    cosine = angle.cos() * scale
    sine = angle.sin() * scale
    max_shift = 2 * MAX_SHIFT_FRACTION  # Grid coordinates range from -1 to 1.
    matrix = torch.stack([cosine, -sine, max_shift * x, sine, cosine, max_shift * y], 1)
    grid = functional.affine_grid(matrix.view(-1, 2, 3), list(flat.shape), align_corners=False)
    return functional.grid_sample(flat, grid, "bilinear", "border", False).view(images.shape)


def apply_random_affine_with_masks(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Apply the same transform to each image and its (size, size) mask."""
    transformed = apply_random_affine(torch.cat([images, masks.unsqueeze(-3)], dim=-3))
    return transformed[..., :-1, :, :], transformed[..., -1, :, :].round()


def apply_intensity_jitter(images: Tensor) -> Tensor:
    gamma, contrast, brightness = 2 * _sample_uniform(3, images) - 1
    values = (images / 255) ** (MAX_LOG_GAMMA * gamma).exp()
    values = (values - 0.5) * (1 + MAX_CONTRAST_CHANGE * contrast) + 0.5
    return 255 * (values + MAX_BRIGHTNESS_CHANGE * brightness).clamp(0, 1)


def apply_geometric(batch: EpisodeBatch) -> EpisodeBatch:
    if batch.masks is None:
        return _transform_images(apply_random_affine, batch)
    support, support_masks = apply_random_affine_with_masks(batch.support, batch.masks)
    query, query_masks = apply_random_affine_with_masks(batch.query, batch.answers)
    return replace(batch, support=support, masks=support_masks, query=query, answers=query_masks)


def apply_intensity(batch: EpisodeBatch) -> EpisodeBatch:
    return _transform_images(apply_intensity_jitter, batch)


def apply_cutout(batch: EpisodeBatch) -> EpisodeBatch:
    """DeVries and Taylor (2017): fill a random square of each image with gray."""

    def erase_square(images: Tensor) -> Tensor:
        squares = _sample_square_masks(images, CUTOUT_SIZE_FRACTION)
        return images.masked_fill(squares, CUTOUT_FILL_VALUE)

    return _transform_images(erase_square, batch)


def apply_mixup(batch: EpisodeBatch) -> EpisodeBatch:
    """Zhang et al. (ICLR 2018), with alpha = 1, among the queries of an episode."""
    return _mix_queries(batch, _sample_uniform(1, batch.query)[0] / 2)


def apply_cutmix(batch: EpisodeBatch) -> EpisodeBatch:
    """Yun et al. (ICCV 2019), among the queries of an episode."""
    size_fraction = (_sample_uniform(1, batch.query)[0] / 2).sqrt()
    return _mix_queries(batch, _sample_square_masks(batch.query, size_fraction).to(batch.query))


def _mix_queries(batch: EpisodeBatch, weights: Tensor) -> EpisodeBatch:
    """Interpolate each query toward another one. The mean of its `weights` is at most 0.5."""
    permutation = torch.randperm(batch.query.shape[1], device=weights.device)
    return replace(
        batch,
        query=batch.query.lerp(batch.query[:, permutation], weights),
        soft_targets=batch.targets.lerp(batch.targets[:, permutation], weights.mean((-2, -1))),
    )


def _sample_square_masks(images: Tensor, size_fraction: Tensor | float) -> Tensor:
    center_x, center_y = _sample_uniform(2, images)
    image_size = images.shape[-1]
    coordinates = (torch.arange(image_size, device=images.device) + 0.5) / image_size
    in_columns = (coordinates - center_x).abs() < size_fraction / 2
    in_rows = (coordinates[:, None] - center_y).abs() < size_fraction / 2
    return in_columns & in_rows


def _sample_uniform(count: int, images: Tensor) -> Tensor:
    """Return `count` values per image, each in a shape that broadcasts to `images`."""
    return torch.rand(count, *images.shape[:-3], 1, 1, 1, device=images.device).to(images)


def _transform_images(transform: Callable[[Tensor], Tensor], batch: EpisodeBatch) -> EpisodeBatch:
    support = transform(batch.support) if batch.support.numel() else batch.support
    unlabelled = None if batch.unlabelled is None else transform(batch.unlabelled)
    return replace(batch, support=support, query=transform(batch.query), unlabelled=unlabelled)


# The keys are sweep values. Their order is the order of application, and trial ids depend on it.
AUGMENTATIONS: dict[str, Callable[[EpisodeBatch], EpisodeBatch]] = {
    "geometric": apply_geometric,
    "intensity": apply_intensity,
    "cutout": apply_cutout,
    "mixup": apply_mixup,
    "cutmix": apply_cutmix,
}
