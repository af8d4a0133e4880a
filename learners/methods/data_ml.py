"""DaTa-ML and its ablations: MAML with a difficulty-aware loss, rotated tasks, or both.

From "A difficulty-aware and task-augmentation method based on meta-learning model for few-shot
diabetic retinopathy classification" (doi:10.21037/qims-23-567).
"""

from typing import Any, ClassVar

from torch import Tensor

from data_prep.config import Fraction, PositiveFloat
from learners.data.batch import EpisodeBatch
from learners.methods.adaptation.learner import MamlLearner
from learners.methods.base import METHODS, Learner, LearnerContext
from learners.methods.maml import Maml

ROTATION_DEFAULTS = {**Maml.training_defaults, "rotations": "classes"}


def compute_difficulty_aware_loss(loss: Tensor, omega: float, floor: float) -> Tensor:
    """Return -L^omega * log(max(floor, 1 - L)), where L is an episode's mean query loss."""
    return -loss.clamp_min(1e-12).pow(omega) * (1 - loss).clamp_min(floor).log()


@METHODS.register("da_ml")
class DaMl(Maml):
    difficulty_aware: bool = True
    """Weight episodes by their difficulty. If false, the loss is MAML's."""
    omega: PositiveFloat = 5.0
    """The exponent that down-weights easy episodes."""
    log_floor: Fraction = 1e-6
    """The paper's lambda, which bounds the logarithm for losses of at least 1."""

    def build(self, setup: LearnerContext) -> Learner:
        return (
            DifficultyAwareLearner(setup, self) if self.difficulty_aware else super().build(setup)
        )


@METHODS.register("ta_ml")
class TaMl(Maml):
    training_defaults: ClassVar[dict[str, Any]] = ROTATION_DEFAULTS


@METHODS.register("data_ml")
class DataMl(DaMl):
    training_defaults: ClassVar[dict[str, Any]] = ROTATION_DEFAULTS


class DifficultyAwareLearner(MamlLearner):
    config: DaMl

    def loss(self, batch: EpisodeBatch) -> Tensor:
        task_loss = super().loss(batch)
        return compute_difficulty_aware_loss(task_loss, self.config.omega, self.config.log_floor)
