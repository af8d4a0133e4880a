"""A baseline: supervised training on all training images. It ignores the support set."""

from typing import ClassVar

from torch import Tensor, nn

from data_prep.config import PositiveInt
from learners.data.batch import EpisodeBatch
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method


class SupervisedLearner(EmbeddingLearner):
    def __init__(self, setup: LearnerContext) -> None:
        super().__init__(setup)
        self.head = nn.Linear(setup.width, setup.class_count)

    def embed(self, inputs: Tensor) -> Tensor:
        return self.head(self.backbone(inputs))

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        """Select the logits of each episode's classes."""
        return embedded.query.take_along_dim(embedded.classes[:, None], dim=2)


@METHODS.register("supervised")
class Supervised(Method):
    family = "no meta-learning"
    ignored_training_keys: ClassVar[frozenset[str]] = frozenset(
        {"train_ways", "train_queries", "meta_batch", "task_pool", "smote", "rotations"}
    )

    batch_size: PositiveInt = 32
    """Images in a minibatch."""

    def build(self, setup: LearnerContext) -> Learner:
        return SupervisedLearner(setup)

    @property
    def minibatch_size(self) -> int:
        return self.batch_size
