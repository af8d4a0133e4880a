"""Segmentation of one structure: outputs are logits of shape (episodes, images, size, size)."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from data_prep.episodes.indices import EpisodeIndices
from learners.data.batch import EpisodeBatch
from learners.data.loaders import EpisodeLoader
from learners.functional.losses import PIXEL_DIMS, compute_dice
from learners.rates import Rate
from learners.tasks.base import TASKS, DenseTask

HEAD_GAIN = 4.0  # A zero-initialized head must learn faster than the encoder.
PRIOR_LOGIT = -2.0  # Most pixels are background.


def compute_mask_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Return each episode's cross-entropy plus its soft Dice loss."""
    pixel_losses = binary_cross_entropy_with_logits(logits, masks, reduction="none")
    return (pixel_losses.mean(PIXEL_DIMS) + 1 - compute_dice(logits.sigmoid(), masks)).mean(1)


class Segmentation(DenseTask):
    name = "segmentation"
    inner_lr_ranges: ClassVar = {"sgd": Rate(0.03, 1e-3, 1.0), "adam": Rate(3e-3, 1e-4, 3e-2)}
    augmentations = ("geometric", "intensity", "cutout")

    def build_batch(self, stored: EpisodeBatch) -> EpisodeBatch:
        return replace(
            stored,
            support=self.get_inputs(stored.support),
            masks=stored.support[..., -1, :, :] / 255,
            query=self.get_inputs(stored.query),
            answers=stored.query[:, :, -1] / 255,
            unlabelled=None if stored.unlabelled is None else self.get_inputs(stored.unlabelled),
        )

    def get_inputs(self, stored: Tensor) -> Tensor:
        return stored[..., :-1, :, :]

    def add_targets(
        self, embedded: EpisodeBatch, loader: EpisodeLoader, episodes: EpisodeIndices
    ) -> EpisodeBatch:
        batch = self.load_batch(loader, episodes)
        return replace(embedded, masks=batch.masks, answers=batch.answers)

    def count_head_outputs(self, ways: int) -> int:
        return 1

    def compute_head_outputs(self, features: Tensor, head: Callable[[Tensor], Tensor]) -> Tensor:
        """Center each image's features; otherwise a new head's first steps only change its bias."""
        values = head(features)[..., 0]
        bias = head(torch.zeros_like(features[:, :1, :1, :1]))[..., 0]
        # The head is linear, so centering its outputs is equivalent.
        centered = values - values.mean(PIXEL_DIMS, keepdim=True)
        return HEAD_GAIN * (centered + bias) + PRIOR_LOGIT

    def compute_query_loss(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        return compute_mask_loss(outputs, batch.answers)

    def compute_support_loss(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        return compute_mask_loss(outputs, batch.support_masks)

    def reduce_outputs(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        dice = compute_dice((outputs > 0).float(), batch.answers)
        iou = dice / (2 - dice)
        return torch.stack([dice, iou], dim=-1)

    def get_figure_arrays(self, outputs: Tensor, batch: EpisodeBatch) -> dict[str, Tensor]:
        return {"pixels": batch.query.mean(2), "true": batch.answers > 0, "found": outputs > 0}

    def merge_query_into_support(self, batch: EpisodeBatch) -> EpisodeBatch:
        return replace(
            batch,
            support=torch.cat([batch.support, batch.query[:, None]], dim=2),
            masks=torch.cat([batch.support_masks, batch.answers], dim=1)[:, None],
        )


TASKS.register("segmentation")(Segmentation())
