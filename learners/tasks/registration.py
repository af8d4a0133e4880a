"""Registration: inputs are image pairs, and outputs are displacement fields.

A pair has three channels: the moving image, the fixed image and their difference. Its target has
the moving mask, the fixed mask and, if the deformation is known, its x and y displacement.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_prep.episodes.indices import EpisodeIndices
from data_prep.preprocessing.deformations import sample_deformation_field
from data_prep.seeding import create_rng
from learners.data.batch import EpisodeBatch
from learners.data.feed import EpisodeFeed
from learners.data.loaders import EpisodeLoader
from learners.functional.losses import PIXEL_DIMS, compute_dice
from learners.functional.warping import (
    compute_folding_fraction,
    compute_spatial_gradients,
    warp_images,
)
from learners.rates import Rate
from learners.tasks.base import TASKS, DenseTask

NOISE_STD = 0.01
MAX_LOG_GAMMA = 0.2
LANDMARK_GRID_SIZE = 8
CONTROL_GRID_SIZE = 8
FIELD_SCALE = 0.03
LNCC_WINDOW_SIZE = 7
SMOOTHNESS_WEIGHT = 1.0


def build_image_pair(moving: Tensor, fixed: Tensor) -> Tensor:
    """Convert images of shape (..., channels, size, size) to pairs, (..., 3, size, size)."""
    moving, fixed = torch.broadcast_tensors(moving.mean(-3), fixed.mean(-3))
    return torch.stack([moving, fixed, (moving - fixed) / 2 + 128], dim=-3)


def compute_lncc_loss(warped: Tensor, fixed: Tensor) -> Tensor:
    """Return 1 minus the local normalized cross-correlation, averaged over three scales.

    Both arguments have the shape (images, 1, size, size).
    """
    correlations = []
    for factor in (1, 2, 4):
        a = functional.avg_pool2d(warped / 255 - 0.5, factor)
        b = functional.avg_pool2d(fixed / 255 - 0.5, factor)
        products = torch.cat([a, b, a * a, b * b, a * b], dim=1)
        moments = functional.avg_pool2d(products, min(LNCC_WINDOW_SIZE, a.shape[-1]), 2)
        mean_a, mean_b, mean_aa, mean_bb, mean_ab = moments.unbind(1)
        variance_product = (mean_aa - mean_a**2 + 1e-4) * (mean_bb - mean_b**2 + 1e-4)
        covariance = mean_ab - mean_a * mean_b
        correlations.append((covariance * variance_product.rsqrt()).mean(PIXEL_DIMS))
    return 1 - torch.stack(correlations).mean(0)


def compute_registration_loss(field: Tensor, pairs: Tensor) -> Tensor:
    """Return each episode's similarity loss plus its smoothness penalty."""
    warped = warp_images(pairs[:, :, :1], field).flatten(0, 1)
    fixed = pairs[:, :, 1:2].flatten(0, 1)
    similarity_loss = compute_lncc_loss(warped, fixed).view(field.shape[:2])
    gradients = torch.cat(compute_spatial_gradients(field), dim=-1)
    return (similarity_loss + SMOOTHNESS_WEIGHT * gradients.square().mean((-3, -2, -1))).mean(1)


def sample_deformations(image_size: int, episodes: EpisodeIndices) -> np.ndarray:
    """Return `EpisodeBatch.deformations`. Each depends only on its sample and the support set."""
    samples = np.concatenate([episodes.support[:, 0], episodes.query], axis=1)
    deformations = np.empty((*samples.shape, 4, image_size, image_size), np.float32)
    for (episode, position), sample in np.ndenumerate(samples):
        rng = create_rng("deformation", episodes.support[episode].tolist(), int(sample))
        planes = deformations[episode, position]
        planes[:2] = sample_deformation_field(image_size, rng).transpose(2, 0, 1)
        planes[2] = rng.normal(0, NOISE_STD, (image_size, image_size))
        planes[3] = np.exp(rng.uniform(-MAX_LOG_GAMMA, MAX_LOG_GAMMA))
    return deformations


class Registration(DenseTask):
    """Registers each image to a copy with a random deformation, gamma and noise."""

    name = "registration"
    adapts_per_query = True
    notes = ("Distances are fractions of the image size.",)
    method_defaults: ClassVar[dict[str, Any]] = {"head": "learned", "inner_optimizer": "adam"}
    inner_lr_ranges: ClassVar = {"sgd": Rate(0.01, 1e-4, 1.0), "adam": Rate(1e-3, 1e-5, 1e-2)}

    def create_feed(
        self, loader: EpisodeLoader, episodes: EpisodeIndices, batch_size: int
    ) -> EpisodeFeed:
        image_size = loader.values.shape[1]
        return EpisodeFeed(loader, episodes, batch_size, partial(sample_deformations, image_size))

    def build_batch(self, stored: EpisodeBatch) -> EpisodeBatch:
        counts = [stored.support.shape[2], stored.query.shape[1]]
        pairs, targets = self._build_pairs(stored)
        support, query = pairs.split(counts, dim=1)
        support_targets, query_targets = targets.split(counts, dim=1)
        return replace(
            stored,
            support=support[:, None],
            masks=support_targets[:, None, :, :2],
            query=query,
            answers=query_targets,
            deformations=None,
        )

    def _build_pairs(self, stored: EpisodeBatch) -> tuple[Tensor, Tensor]:
        """Return the pairs and their targets, with the support set before the queries."""
        assert stored.deformations is not None
        moving = torch.cat([stored.flat_support, stored.query], dim=1)
        field, noise, gamma = stored.deformations.split([2, 1, 1], dim=2)
        fixed = warp_images(moving, field.movedim(2, -1)) / 255
        fixed_images = 255 * (fixed[:, :, :-1] ** gamma + noise).clamp(0, 1)
        masks = [moving[:, :, -1:] / 255, fixed[:, :, -1:].round()]
        return build_image_pair(moving[:, :, :-1], fixed_images), torch.cat([*masks, field], dim=2)

    def count_head_outputs(self, ways: int) -> int:
        return 2

    def compute_head_outputs(self, features: Tensor, head: Callable[[Tensor], Tensor]) -> Tensor:
        """Interpolate the field from a coarse grid, so that it is smooth from the first step."""
        values = head(features)
        control_points = functional.adaptive_avg_pool2d(
            values.flatten(0, 1).movedim(-1, 1), CONTROL_GRID_SIZE
        )
        field = functional.interpolate(control_points, values.shape[2:4], mode="bicubic")
        return FIELD_SCALE * field.movedim(1, -1).unflatten(0, values.shape[:2])

    def compute_query_loss(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        return compute_registration_loss(outputs, batch.query)

    def compute_support_loss(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        loss = compute_registration_loss(outputs, batch.support[:, 0])
        if batch.masks is None:
            return loss
        moving_masks, fixed_masks = batch.support_masks.split(1, dim=2)
        return loss + 1 - compute_dice(warp_images(moving_masks, outputs), fixed_masks).mean((1, 2))

    def reduce_outputs(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        warped_masks = _warp_query_masks(outputs, batch).float()
        dice = compute_dice(warped_masks, batch.answers[:, :, 1])
        errors = self._compute_errors(outputs, warped_masks, batch)
        return torch.stack([dice, compute_folding_fraction(outputs), *errors], dim=-1)

    def get_figure_arrays(self, outputs: Tensor, batch: EpisodeBatch) -> dict[str, Tensor]:
        return {
            "pixels": batch.query[:, :, 1],
            "true": batch.answers[:, :, 1] > 0,
            "found": _warp_query_masks(outputs, batch),
            "field": outputs,
        }

    def _compute_errors(
        self, field: Tensor, warped_masks: Tensor, batch: EpisodeBatch
    ) -> list[Tensor]:
        """Return the mean error at a grid of landmarks, and the RMS error over the structure."""
        errors = (field - batch.answers[:, :, 2:].movedim(2, -1)).norm(dim=-1)
        fractions = torch.linspace(0.15, 0.85, LANDMARK_GRID_SIZE, device=errors.device)
        indices = (fractions * errors.shape[-1]).long()
        masks = _fill_empty_masks(batch.answers[:, :, 1])
        mean_square = (errors.square() * masks).sum(PIXEL_DIMS) / masks.sum(PIXEL_DIMS)
        return [errors[..., indices[:, None], indices].mean(PIXEL_DIMS), mean_square.sqrt()]


class AtlasRegistration(Registration):
    """Registers the first support image to each query, which is from a different patient."""

    name = "atlas_registration"

    def create_feed(
        self, loader: EpisodeLoader, episodes: EpisodeIndices, batch_size: int
    ) -> EpisodeFeed:
        return EpisodeFeed(loader, episodes, batch_size)

    def _build_pairs(self, stored: EpisodeBatch) -> tuple[Tensor, Tensor]:
        support = stored.flat_support
        atlas = support[:, :1].expand_as(stored.query)
        moving = torch.cat([support.roll(1, 1), atlas], dim=1)
        fixed = torch.cat([support, stored.query], dim=1)
        masks = torch.stack([moving[:, :, -1], fixed[:, :, -1]], dim=2) / 255
        return build_image_pair(moving[:, :, :-1], fixed[:, :, :-1]), masks

    def _compute_errors(
        self, field: Tensor, warped_masks: Tensor, batch: EpisodeBatch
    ) -> list[Tensor]:
        offsets = _compute_centroids(warped_masks) - _compute_centroids(batch.answers[:, :, 1])
        return [offsets.norm(dim=-1)]


def _warp_query_masks(field: Tensor, batch: EpisodeBatch) -> Tensor:
    return warp_images(batch.answers[:, :, :1], field)[:, :, 0] > 0.5


def _fill_empty_masks(masks: Tensor) -> Tensor:
    """Replace each empty mask with the whole image, so that means over it are defined."""
    return torch.where(masks.sum(PIXEL_DIMS, keepdim=True) > 0, masks, 1)


def _compute_centroids(masks: Tensor) -> Tensor:
    masks = _fill_empty_masks(masks)
    image_size = masks.shape[-1]
    coordinates = torch.arange(image_size, dtype=masks.dtype, device=masks.device) / image_size
    sums = torch.stack([masks.sum(-2) @ coordinates, masks.sum(-1) @ coordinates], dim=-1)
    return sums / masks.sum(PIXEL_DIMS)[..., None]


TASKS.register("registration")(Registration())
TASKS.register("atlas_registration")(AtlasRegistration())
