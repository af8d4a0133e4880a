"""Segmentation and registration baselines that use no network."""

from collections.abc import Callable

import torch
from torch import Tensor

from data_prep.config import PositiveFloat, PositiveInt
from learners.data.batch import EpisodeBatch
from learners.functional.warping import compute_demons_field
from learners.methods.base import METHODS, Learner, LearnerContext, Method
from learners.tasks.base import REGISTRATION, SEGMENTATION


class FunctionLearner(Learner):
    """Wraps a function without parameters."""

    def __init__(self, setup: LearnerContext, predict: Callable[[EpisodeBatch], Tensor]) -> None:
        super().__init__(setup)
        self.predict = predict

    def forward(self, batch: EpisodeBatch) -> Tensor:
        return self.predict(batch)

    def count_parameters(self) -> int:
        return 0


class _Baseline(Method):
    family = "baseline"

    def requires_training(self, *, frozen: bool) -> bool:
        return False


@METHODS.register("mean_mask")
class MeanMask(_Baseline):
    """Predicts the per-pixel majority of the support masks, independently of the query."""

    tasks = SEGMENTATION

    def build(self, setup: LearnerContext) -> Learner:
        def predict_majority_mask(batch: EpisodeBatch) -> Tensor:
            margin = batch.support_masks.mean(1, keepdim=True) - 0.499  # A tie is foreground.
            return margin.expand(-1, batch.query.shape[1], -1, -1)

        return FunctionLearner(setup, predict_majority_mask)


@METHODS.register("no_warp")
class NoWarp(_Baseline):
    tasks = REGISTRATION

    def build(self, setup: LearnerContext) -> Learner:
        return FunctionLearner(
            setup, lambda batch: torch.zeros_like(batch.query[:, :, :2].movedim(2, -1))
        )


@METHODS.register("demons")
class Demons(_Baseline):
    tasks = REGISTRATION
    eager_reason = "demons registration runs on the host"

    iterations: PositiveInt = 50
    """Iterations at each of three scales."""
    smoothing: PositiveFloat = 2.0
    """The standard deviation, in pixels, of the Gaussian that smooths the field."""

    def build(self, setup: LearnerContext) -> Learner:
        def predict_fields(batch: EpisodeBatch) -> Tensor:
            pairs = batch.query.flatten(0, 1)
            fields = [
                compute_demons_field(pair[0], pair[1], self.iterations, self.smoothing)
                for pair in pairs
            ]
            return torch.stack(fields).unflatten(0, batch.query.shape[:2])

        return FunctionLearner(setup, predict_fields)
