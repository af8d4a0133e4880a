"""Segmentation with foreground and background prototypes from masked average pooling.

`panet` has one of each (Wang et al., ICCV 2019), without the paper's alignment loss. `alpnet` adds
local prototypes, and `ssl_alpnet` trains on superpixels, not masks (Ouyang et al., ECCV 2020).
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from learners.data.augmentations import apply_intensity_jitter, apply_random_affine_with_masks
from learners.data.batch import EpisodeBatch
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method
from learners.tasks.base import SEGMENTATION

LOGIT_SCALE = 20.0
GRID_SIZE = 8
MIN_MASK_COVERAGE = 0.95  # Of a grid cell, for it to be a local prototype.
SUPERPIXEL_COUNT = 16


class GlobalPrototypeLearner(EmbeddingLearner):
    def embed(self, inputs: Tensor) -> Tensor:
        features = self.backbone(inputs)
        return features * features.square().sum(-1, keepdim=True).clamp_min(1e-24).rsqrt()

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        support = embedded.support[:, 0]
        masks = embedded.support_masks
        direction = _pool_prototypes(support, masks) - _pool_prototypes(support, 1 - masks)
        return torch.einsum("eqhwd,ed->eqhw", embedded.query, LOGIT_SCALE * direction)


class LocalPrototypeLearner(GlobalPrototypeLearner):
    def compare(self, embedded: EpisodeBatch) -> Tensor:
        support = embedded.support[:, 0]
        masks = embedded.support_masks
        local_prototypes = _downsample_features(support, GRID_SIZE).flatten(1, 3)
        local_prototypes = functional.normalize(local_prototypes, dim=-1)
        query = _downsample_features(embedded.query, masks.shape[-1] // 2)
        foreground = _compute_similarities(query, support, local_prototypes, masks)
        background = _compute_similarities(query, support, local_prototypes, 1 - masks)
        return functional.interpolate(foreground - background, masks.shape[-2:], mode="bilinear")


class SuperpixelLearner(LocalPrototypeLearner):
    def loss(self, batch: EpisodeBatch) -> Tensor:
        """Segment a random superpixel of one image in augmented copies of it. No mask is used."""
        from skimage.segmentation import slic  # Slow to import.

        image = batch.query[0, 0]
        superpixels = slic(
            image.mean(0).cpu().numpy() / 255, SUPERPIXEL_COUNT, 0.15, sigma=1, channel_axis=None
        )
        label = superpixels.flat[int(torch.randint(superpixels.size, ()))]
        mask = torch.from_numpy(superpixels == label).to(image)
        query, query_masks = apply_random_affine_with_masks(
            image.expand_as(batch.query), mask.expand_as(batch.answers)
        )
        pseudo_labeled = replace(
            batch,
            support=image[None, None, None],
            masks=mask[None, None, None],
            query=apply_intensity_jitter(query),
            answers=query_masks,
        )
        return super().loss(pseudo_labeled)


def _compute_similarities(
    query: Tensor, support: Tensor, local_prototypes: Tensor, masks: Tensor
) -> Tensor:
    """Fuse the cosine similarities to the global prototype and to the local ones within `masks`."""
    global_prototypes = _pool_prototypes(support, masks)
    is_covered = functional.adaptive_avg_pool2d(masks, GRID_SIZE).flatten(1) >= MIN_MASK_COVERAGE
    similarities = []
    for episode, features in enumerate(query):
        covered_prototypes = local_prototypes[episode][is_covered[episode]]
        prototypes = torch.cat([global_prototypes[episode, None], covered_prototypes])
        # A weighted mean of cosines equals the dot product with the weighted mean prototype.
        mean_prototypes = (features @ (LOGIT_SCALE * prototypes).T).softmax(-1) @ prototypes
        similarities.append(LOGIT_SCALE * torch.linalg.vecdot(features, mean_prototypes))
    return torch.stack(similarities)


def _pool_prototypes(features: Tensor, masks: Tensor) -> Tensor:
    return functional.normalize(torch.einsum("ekhwd,ekhw->ed", features, masks), dim=-1)


def _downsample_features(features: Tensor, size: int) -> Tensor:
    pooled = functional.adaptive_avg_pool2d(features.flatten(0, 1).movedim(-1, 1), size)
    return pooled.movedim(1, -1).unflatten(0, features.shape[:2])


@METHODS.register("panet")
class PaNet(Method):
    family = "metric"
    tasks = SEGMENTATION

    def build(self, setup: LearnerContext) -> Learner:
        return GlobalPrototypeLearner(setup)


@METHODS.register("alpnet")
class AlpNet(PaNet):
    eager_reason = "the number of local prototypes depends on the masks"

    def build(self, setup: LearnerContext) -> Learner:
        return LocalPrototypeLearner(setup)


@METHODS.register("ssl_alpnet")
class SslAlpNet(AlpNet):
    def build(self, setup: LearnerContext) -> Learner:
        return SuperpixelLearner(setup)
