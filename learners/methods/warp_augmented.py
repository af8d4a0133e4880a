"""Registration-based augmentation (Zhao et al., CVPR 2019): fine-tunes a segmentation network on
the support set and on copies of its images and masks that are warped onto unlabeled images.

Unlike in the paper, demons computes the fields, and appearance is not transferred.
"""

from dataclasses import replace

import torch

from data_prep.config import PositiveInt
from learners.data.batch import EpisodeBatch
from learners.functional.warping import compute_demons_field, warp_images
from learners.methods.adaptation.learner import MamlLearner
from learners.methods.base import METHODS, Learner, LearnerContext
from learners.methods.finetune import FineTune
from learners.tasks.base import SEGMENTATION

DEMONS_ITERATIONS = 20
DEMONS_SMOOTHING_PIXELS = 2.0


class WarpingLearner(MamlLearner):
    def build_adaptation_batches(self, batch: EpisodeBatch) -> list[EpisodeBatch]:
        if batch.unlabelled is None:
            return [batch]
        # Each mask is the last channel of its image, so that both are warped together.
        support = torch.cat([batch.support[0, 0], batch.support_masks[0, :, None]], dim=1)
        samples = list(support)
        for index, fixed in enumerate(batch.unlabelled[0]):
            moving = support[index % len(support)]
            field = compute_demons_field(
                moving[:-1].mean(0), fixed.mean(0), DEMONS_ITERATIONS, DEMONS_SMOOTHING_PIXELS
            )
            samples.append(warp_images(moving[None], field[None])[0])
        augmented = torch.stack(samples)[None, None]
        masks = augmented[..., -1, :, :].round()
        return [replace(batch, support=augmented[..., :-1, :, :], masks=masks)]


@METHODS.register("warp_augmented")
class WarpAugmented(FineTune):
    family = "semi-supervised"
    tasks = SEGMENTATION
    revision = 1
    eager_reason = "demons registration runs on the host"

    unlabelled: PositiveInt = 10

    def build(self, setup: LearnerContext) -> Learner:
        return WarpingLearner(setup, self)

    @property
    def unlabelled_count(self) -> int:
        return self.unlabelled
