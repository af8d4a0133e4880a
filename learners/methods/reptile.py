"""Reptile (Nichol, Achiam and Schulman, 2018): move the initial weights toward the adapted ones."""

import torch
from torch import Tensor

from learners.data.batch import EpisodeBatch
from learners.methods.adaptation.learner import AdaptationMethod, MamlLearner
from learners.methods.base import METHODS, Learner, LearnerContext


class ReptileLearner(MamlLearner):
    def loss(self, batch: EpisodeBatch) -> Tensor:
        """Return |initial - adapted|^2 / 2, whose gradient is initial - adapted."""
        distances = []
        for part in self.build_adaptation_batches(self.task.merge_query_into_support(batch)):
            # Evaluation mode retains no autograd graph.
            adapted = self.eval().adapt(part, self.steps).parameters
            initial = self.train().create_initial_parameters(part)
            pairs = zip(initial.to_list(), adapted.to_list(), strict=True)
            distances += [(start - end.detach()).square().sum() for start, end in pairs]
        return torch.stack(distances).sum()[None] / 2


@METHODS.register("reptile")
class Reptile(AdaptationMethod):
    def build(self, setup: LearnerContext) -> Learner:
        return ReptileLearner(setup, self)
