"""Trains and tests one cell for one seed, and optionally saves its model and figure data."""

from dataclasses import dataclass, field, replace

import numpy as np

from data_prep.cache import load_memmap
from learners.diagnostics.figure_data import compute_figure_data
from learners.diagnostics.flops import count_episode_operations
from learners.engine.context import Coroutine, TrialContext
from learners.inference.model import FewShotModel
from learners.inference.serialization import ModelMetadata, serialize_model
from learners.methods.base import Learner
from learners.trial.runner import TrialData, TrialResult, train_and_test
from orchestrator.jobs.learning import LearningJob
from orchestrator.jobs.resources import ResourceEstimate, estimate_extraction
from orchestrator.storage.base import ArtifactKey
from orchestrator.storage.job_storage import JobStorage

FIGURE_FORWARD_PASSES = 200  # The approximate cost of the figure data, in images.
MAX_INSPECTION_ERROR_LENGTH = 500


@dataclass(frozen=True)
class ArtifactOptions:
    model_metadata: ModelMetadata
    include_model: bool
    include_figures: bool
    include_images: bool
    """Whether the figure data can contain images of the dataset."""


@dataclass(frozen=True)
class GridResult:
    trial: TrialResult
    operation_metrics: dict[str, float] = field(default_factory=dict)
    figure_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    inspection_error: str | None = None


@dataclass(frozen=True)
class GridTrial(LearningJob):
    artifact_options: ArtifactOptions | None = None

    @property
    def _runs_frozen_backbone(self) -> bool:
        """The trial uses cached features, but its figures require the backbone and the images."""
        options = self.artifact_options
        return bool(self.spec.frozen and options and options.include_figures)

    @property
    def estimate(self) -> ResourceEstimate:
        estimate = super().estimate
        if not self._runs_frozen_backbone:
            return estimate
        figure_estimate = estimate_extraction(self.spec.backbone, FIGURE_FORWARD_PASSES)
        cpu_seconds = estimate.cpu_seconds + figure_estimate.cpu_seconds
        return replace(estimate, cpu_seconds=cpu_seconds, memory=figure_estimate.memory)

    @property
    def input_keys(self) -> list[str]:
        assert self.data_spec.test
        options = self.artifact_options
        image_keys = [self.data_spec.test.subset.store] if self._runs_frozen_backbone else []
        copies_weights = options and not options.model_metadata.references_backbone_weights
        weight_keys = self.spec.backbone.files if image_keys or copies_weights else []
        return super().input_keys + image_keys + weight_keys

    def run(self, context: TrialContext, storage: JobStorage) -> Coroutine[GridResult]:
        context.attach_checkpoint_store(storage.get_checkpoint_store(self.id))
        data = self.open_data(context.device)
        learner, result = yield from train_and_test(self.spec, data, self.seed, context)
        options = self.artifact_options
        if not options:
            return GridResult(result)
        if options.include_model:
            key = ArtifactKey("model", self.id)
            storage.upload_artifact(key, serialize_model(options.model_metadata, learner))
        try:
            figure_arrays = self._compute_figure_arrays(options, learner, data, result)
            return GridResult(
                result, count_episode_operations(learner, self.spec, data), figure_arrays
            )
        except Exception as error:  # A network that cannot be traced still has valid scores.
            message = f"{type(error).__name__}: {error}"
            return GridResult(result, inspection_error=message[:MAX_INSPECTION_ERROR_LENGTH])

    def _compute_figure_arrays(
        self, options: ArtifactOptions, learner: Learner, data: TrialData, result: TrialResult
    ) -> dict[str, np.ndarray]:
        if not options.include_figures:
            return {}
        assert self.data_spec.test and data.test
        model = FewShotModel(options.model_metadata, learner)
        images = load_memmap(self.data_spec.test.subset.store)
        return compute_figure_data(
            model, data.test, images, result, include_images=options.include_images
        )
