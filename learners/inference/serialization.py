"""The model file: safetensors, which cannot execute code on loading, with JSON metadata."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from data_prep.errors import InputError
from data_prep.metadata.class_attributes import ClassAttributes
from data_prep.preprocessing.transforms import ImagePreprocessor
from learners.backbones.factory import create_frozen_backbone
from learners.backbones.spec import BackboneSpec
from learners.methods.base import METHODS, Learner, Method
from learners.precision import Precision
from learners.trial.spec import TrialSpec

MODEL_FORMAT_VERSION = 1
NOTICE = "For research only. Not for diagnosis."

# These keys are stored in every model file.
METADATA_KEY = "shotsweep"
LEARNER_KEY = "learner"
FROZEN_BACKBONE_KEY = "fixed"


class ModelMetadata(BaseModel):
    """Everything but the weights that is needed to rebuild a model. The field names are stored."""

    format: int = MODEL_FORMAT_VERSION
    notice: str = NOTICE
    trial_id: str
    task: str
    learner: str
    code: str | None
    """The id of the plugin that defines the learner, or None for a built-in learner."""
    settings: dict[str, Any]
    backbone: BackboneSpec
    frozen: bool
    ways: int
    shots: int
    precision: Precision
    preparation: ImagePreprocessor
    base_classes: tuple[str, ...]
    attributes: ClassAttributes

    @classmethod
    def from_spec(
        cls,
        trial_id: str,
        spec: TrialSpec,
        preprocessor: ImagePreprocessor,
        base_classes: Sequence[str],
    ) -> Self:
        return cls(
            trial_id=trial_id,
            task=spec.task,
            attributes=spec.attributes,
            learner=spec.learner,
            code=METHODS.origins.get(spec.learner),
            settings=spec.method.model_dump(mode="json"),
            backbone=spec.backbone,
            frozen=spec.frozen,
            ways=spec.shape.ways,
            shots=spec.shape.shots,
            precision=spec.precision,
            preparation=preprocessor,
            base_classes=tuple(base_classes),
        )

    @property
    def method(self) -> Method:
        return METHODS[self.learner].load_stored(self.settings)

    @property
    def references_backbone_weights(self) -> bool:
        """Whether the file has only the hash of the backbone's unmodified, published weights."""
        spec = self.backbone
        return self.frozen and bool(spec.weights) and not (spec.definition or spec.state)


class _FormatHeader(BaseModel):
    format: int


def serialize_model(metadata: ModelMetadata, learner: Learner) -> bytes:
    modules = _collect_stored_modules(metadata, learner)
    return serialize_weights(modules, {METADATA_KEY: metadata.model_dump_json()})


def serialize_weights(module: nn.Module, metadata: dict[str, str] | None = None) -> bytes:
    tensors = {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True).contiguous()
        for name, tensor in module.state_dict().items()
    }
    return save(tensors, metadata)


def read_model_metadata(path: Path) -> ModelMetadata:
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY, "")
        format_version = _FormatHeader.model_validate_json(text).format
        if format_version > MODEL_FORMAT_VERSION:
            raise InputError(
                f"{path} has model format {format_version}, but this version of shotsweep reads "
                f"only format {MODEL_FORMAT_VERSION}. Install a newer version."
            )
        return ModelMetadata.model_validate_json(text)
    except (SafetensorError, ValidationError) as error:
        raise InputError(
            f"{path} is truncated or is not a shotsweep model file. "
            "Pass a model file that a sweep saved, or the sweep's results directory."
        ) from error


def load_model_weights(
    path: Path, metadata: ModelMetadata, learner: Learner, frozen_backbone: nn.Module
) -> None:
    _collect_stored_modules(metadata, learner, frozen_backbone).load_state_dict(load_file(path))


def _collect_stored_modules(
    metadata: ModelMetadata, learner: Learner, frozen_backbone: nn.Module | None = None
) -> nn.Module:
    modules = nn.ModuleDict({LEARNER_KEY: learner})
    if metadata.frozen and not metadata.references_backbone_weights:
        modules[FROZEN_BACKBONE_KEY] = frozen_backbone or create_frozen_backbone(
            metadata.backbone, metadata.precision
        )
    return modules
