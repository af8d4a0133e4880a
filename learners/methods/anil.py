"""ANIL (Raghu et al., ICLR 2020): MAML whose inner loop adapts only the head.

Here the head is zero-initialized, and its features are centered on the support mean.
"""

import torch
from torch import Tensor

from data_prep.config import PositiveFloat, PositiveInt
from learners.data.batch import EpisodeBatch
from learners.functional.linear_heads import center_and_append_ones, compute_logit_gradients
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method
from learners.rates import Rate, get_inner_lr_range


class AnilLearner(EmbeddingLearner):
    def __init__(self, setup: LearnerContext, inner_lr: float, step_count: int) -> None:
        super().__init__(setup)
        self.inner_lr = inner_lr
        self.step_count = step_count

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        support, query = center_and_append_ones(embedded)
        gram = support @ support.mT  # The head is a linear combination of the support features.
        coefficients = torch.zeros_like(gram[..., : embedded.classes.shape[1]])
        for _ in range(self.step_count):
            gradient = compute_logit_gradients(gram @ coefficients, embedded)
            coefficients = coefficients - self.inner_lr * gradient
        return query @ (support.mT @ coefficients)


@METHODS.register("anil")
class Anil(Method):
    family = "initialization"
    trains_only_backbone = True

    inner_lr: PositiveFloat | None = None
    inner_steps: PositiveInt = 5

    def build(self, setup: LearnerContext) -> Learner:
        assert self.inner_lr
        return AnilLearner(setup, self.inner_lr, self.inner_steps)

    def rates(self) -> dict[str, Rate]:
        return {"inner_lr": get_inner_lr_range("sgd")}
