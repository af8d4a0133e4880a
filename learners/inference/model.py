"""A trained learner that predicts on new images."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from data_prep.errors import InputError
from learners.backbones.base import BACKBONES
from learners.backbones.factory import create_backbone, create_frozen_backbone, resolve_backbone
from learners.backbones.modules import PrecomputedFeatures
from learners.backbones.spec import BackboneSpec
from learners.data.batch import EpisodeBatch
from learners.data.batching import apply_in_batches
from learners.inference.serialization import ModelMetadata, load_model_weights, read_model_metadata
from learners.methods.base import METHODS, Learner, LearnerContext
from learners.precision import select_precision


class FewShotModel(nn.Module):
    """Takes images as input, even if the learner was trained on precomputed features."""

    def __init__(
        self, metadata: ModelMetadata, learner: Learner, *, load_weights: bool = True
    ) -> None:
        super().__init__()
        self.metadata = metadata
        self.learner = learner
        self.frozen_backbone = (
            create_frozen_backbone(metadata.backbone, metadata.precision, load_weights=load_weights)
            if metadata.frozen
            else nn.Identity()
        )
        self.eval()

    @property
    def backbone(self) -> nn.Module:
        return self.frozen_backbone if self.metadata.frozen else self.learner.backbone

    def fit(
        self, class_images: Sequence[Tensor], classes: Tensor, unlabelled: Tensor | None = None
    ) -> Callable[[Tensor], Tensor]:
        """Adapt to a support set whose classes can differ in size.

        Args:
            class_images: For each class, pixels in [0, 255], (images, channels, size, size).
            classes: The label of each class, (ways,).
            unlabelled: Images for a semi-supervised learner, (images, channels, size, size).

        Returns:
            A function from images, (queries, channels, size, size), to logits, (queries, ways).
        """
        shots = max(map(len, class_images))
        # Smaller classes repeat their images, and the weights make each image count once.
        repeat_indices = [
            torch.arange(shots, device=images.device) % len(images) for images in class_images
        ]
        weights = torch.stack(
            [1 / (indices.bincount()[indices] * (indices.max() + 1)) for indices in repeat_indices]
        )
        encode = partial(apply_in_batches, self.frozen_backbone)
        with torch.no_grad():
            class_inputs = [
                encode(images)[indices]
                for images, indices in zip(class_images, repeat_indices, strict=True)
            ]
            support = torch.stack(class_inputs)[None]
            empty_query = support[:, 0, :0]
            empty_labels = classes[None, :0]
            batch = EpisodeBatch(
                support,
                empty_query,
                empty_labels,
                classes=classes[None],
                weights=weights[None],
                unlabelled=None if unlabelled is None else encode(unlabelled)[None],
            )
            classify = self.learner.fit(batch)
        return lambda images: classify(self.frozen_backbone(images)[None])[0]


def load_model(path: Path) -> FewShotModel:
    metadata = read_model_metadata(path)
    if metadata.precision == "bf16":  # Emulated bf16 is up to 16 times slower than fp32.
        metadata = metadata.model_copy(update={"precision": select_precision()})
    _check_plugins(metadata)
    if metadata.references_backbone_weights:
        _check_local_weights(path, metadata.backbone)
    backbone = (
        PrecomputedFeatures(metadata.backbone)
        if metadata.frozen
        else create_backbone(metadata.backbone, metadata.precision, load_weights=False)
    )
    context = LearnerContext(
        backbone,
        metadata.ways,
        len(metadata.base_classes),
        metadata.precision,
        metadata.task,
        metadata.attributes,
    )
    learner = metadata.method.build(context)
    model = FewShotModel(metadata, learner, load_weights=metadata.references_backbone_weights)
    load_model_weights(path, metadata, learner, model.frozen_backbone)
    return model


def _check_plugins(metadata: ModelMetadata) -> None:
    spec = metadata.backbone
    if metadata.code != METHODS.origins.get(metadata.learner):
        component = f"learner={metadata.learner}"
    elif spec.parse_definition().get("code") != BACKBONES.origins.get(spec.name):
        component = f"backbone={spec.name}"
    else:
        return
    raise InputError(
        f"the model's {component} is defined by a plugin that is not loaded or has changed. "
        "Pass the version of the plugin file that trained the model with --plugin."
    )


def _check_local_weights(path: Path, spec: BackboneSpec) -> None:
    local_spec = resolve_backbone(spec.name, spec.image_size, pretrained=True)
    if local_spec.weights != spec.weights:
        raise InputError(
            f"{path} requires {spec.weights} for backbone={spec.name}, but this machine has "
            f"{local_spec.weights}. Copy the weights cache (HF_HOME or TORCH_HOME) from the "
            "machine that ran the sweep."
        )
