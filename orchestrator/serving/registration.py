"""Registers an atlas, the first support image, to new images."""

import torch
from torch import Tensor

from data_prep.datasets.dataset import Dataset
from learners.functional.warping import warp_images
from learners.methods.base import Learner
from learners.tasks.registration import build_image_pair
from orchestrator.serving.mask_predictor import (
    MaskPredictor,
    build_support_batch,
    load_original_image,
    load_support_by_structure,
    render_masks,
    resize_images,
)

MASK_THRESHOLD = 127.5


class RegistrationPredictor(MaskPredictor):
    """Its output is one displacement field, which warps the atlas and all of its masks."""

    def __init__(self, learner: Learner, support_set: Dataset) -> None:
        support = load_support_by_structure(support_set)
        moving = support.roll(1, 1).flatten(0, 1)
        fixed = support.flatten(0, 1)
        pairs = build_image_pair(moving[:, :-1], fixed[:, :-1])
        masks = torch.stack([moving[:, -1], fixed[:, -1]], dim=1) / 255
        self.predict_fields = learner.fit(build_support_batch(pairs, masks))
        self.structure_names = support_set.class_names
        self.atlas = support[0, 0, :-1]
        self.atlas_masks = support[None, :, 0, -1]
        self.original_atlas = load_original_image(
            support_set.manifest.table["path"].iloc[0], colour=support_set.reader.colour
        )

    def predict(self, images: Tensor) -> Tensor:
        return self.predict_fields(build_image_pair(self.atlas, images)[None])[0].movedim(-1, 1)

    def render_images(self, output: Tensor) -> dict[str, Tensor]:
        image = resize_images(self.original_atlas, output.shape[1:])
        masks = resize_images(self.atlas_masks, output.shape[1:])
        warped = warp_images(torch.cat([image, masks], dim=1), output.movedim(0, -1)[None])[0]
        warped_image, warped_masks = warped.split([image.shape[1], len(self.structure_names)])
        return {
            "": warped_image.round().byte(),
            **render_masks(self.structure_names, warped_masks > MASK_THRESHOLD),
        }
