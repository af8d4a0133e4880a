"""Matching Networks (Vinyals et al., NeurIPS 2016): cosine attention over the support labels.

The paper's full context embeddings are omitted, because they depend on the support order.
"""

from torch import Tensor
from torch.nn.functional import normalize

from learners.data.batch import EpisodeBatch
from learners.functional.distances import COSINE_SCALE
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method


class MatchingLearner(EmbeddingLearner):
    def embed(self, inputs: Tensor) -> Tensor:
        return normalize(self.backbone(inputs), dim=-1)

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        attention = (COSINE_SCALE * embedded.support @ embedded.query[:, None].mT).exp()
        return embedded.class_means(attention).log().mT


@METHODS.register("matching")
class Matching(Method):
    family = "metric"
    trains_only_backbone = True

    def build(self, setup: LearnerContext) -> Learner:
        return MatchingLearner(setup)
