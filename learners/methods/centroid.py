"""SimpleShot (Wang et al., 2019): the nearest centroid of centered, normalized features.

Features are centered on the support mean, whereas the paper uses the mean of the base classes.
"""

from torch import Tensor

from learners.data.batch import EpisodeBatch
from learners.functional.distances import COSINE_SCALE, compute_prototype_logits
from learners.functional.linear_heads import center_and_normalize
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method


class CentroidLearner(EmbeddingLearner):
    def compare(self, embedded: EpisodeBatch) -> Tensor:
        support, query = center_and_normalize(embedded)
        centroids = embedded.class_means(support.view_as(embedded.support))
        return COSINE_SCALE * compute_prototype_logits(query, centroids)


@METHODS.register("centroid")
class Centroid(Method):
    family = "no meta-learning"

    def build(self, setup: LearnerContext) -> Learner:
        return CentroidLearner(setup)

    def requires_training(self, *, frozen: bool) -> bool:
        return False
