"""A linear probe (Tian et al., ECCV 2020): logistic regression on centered unit vectors."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from learners.data.batch import EpisodeBatch
from learners.functional.linear_heads import predict_logistic_regression
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext
from learners.methods.centroid import Centroid
from learners.rates import Rate


class LinearProbeLearner(EmbeddingLearner):
    def __init__(self, setup: LearnerContext, penalty: float) -> None:
        super().__init__(setup)
        self.penalty = penalty

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        return predict_logistic_regression(embedded, self.penalty)


@METHODS.register("linear")
class LinearProbe(Centroid):
    penalty: Annotated[float, Field(ge=1e-6, allow_inf_nan=False)] | None = None
    """The L2 penalty added to the mean cross-entropy. Default: the tuned value, or else 0.01."""

    def build(self, setup: LearnerContext) -> Learner:
        assert self.penalty
        return LinearProbeLearner(setup, self.penalty)

    def rates(self) -> dict[str, Rate]:
        return {"penalty": Rate(1e-2, 1e-3, 1.0)}
