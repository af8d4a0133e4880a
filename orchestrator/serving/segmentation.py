"""Segments new images."""

import torch
from torch import Tensor

from data_prep.datasets.dataset import Dataset
from learners.methods.base import Learner
from orchestrator.serving.mask_predictor import (
    MaskPredictor,
    build_support_batch,
    load_support_by_structure,
    render_masks,
)


class SegmentationPredictor(MaskPredictor):
    """Adapts to each structure separately. Its outputs are one channel of logits per structure."""

    def __init__(self, learner: Learner, support_set: Dataset, unlabelled: Tensor | None) -> None:
        self.structure_names = support_set.class_names
        self.segmenters = [
            learner.fit(build_support_batch(support[:, :-1], support[:, -1] / 255, unlabelled))
            for support in load_support_by_structure(support_set)
        ]

    def predict(self, images: Tensor) -> Tensor:
        return torch.stack([segment(images[None])[0] for segment in self.segmenters], dim=1)

    def render_images(self, output: Tensor) -> dict[str, Tensor]:
        return render_masks(self.structure_names, output > 0)
