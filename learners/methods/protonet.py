"""Prototypical Networks (Snell, Swersky and Zemel, NeurIPS 2017)."""

from typing import Annotated, Literal

from torch import Tensor
from torch.nn.functional import normalize

from data_prep.config import CaseInsensitive
from learners.data.batch import EpisodeBatch
from learners.functional.distances import COSINE_SCALE, compute_prototype_logits
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method


class EuclideanProtoNet(EmbeddingLearner):
    def compare(self, embedded: EpisodeBatch) -> Tensor:
        return compute_prototype_logits(embedded.query, embedded.class_means(embedded.support))


class CosineProtoNet(EmbeddingLearner):
    def compare(self, embedded: EpisodeBatch) -> Tensor:
        prototypes = normalize(embedded.class_means(embedded.support), dim=-1)
        return COSINE_SCALE * normalize(embedded.query, dim=-1) @ prototypes.mT


@METHODS.register("protonet")
class ProtoNet(Method):
    family = "metric"
    trains_only_backbone = True

    distance: Annotated[Literal["euclidean", "cosine"], CaseInsensitive] = "euclidean"
    """Squared `euclidean` distance, or `cosine` similarity multiplied by 10."""

    def build(self, setup: LearnerContext) -> Learner:
        return CosineProtoNet(setup) if self.distance == "cosine" else EuclideanProtoNet(setup)
