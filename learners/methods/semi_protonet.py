"""ProtoNet with one step of soft k-means on unlabeled images (Ren et al., ICLR 2018).

The unlabeled images belong to the episode's classes, without distractors, and share no patient
with the queries.
"""

from torch import Tensor

from data_prep.config import PositiveInt
from learners.data.batch import EpisodeBatch
from learners.functional.distances import compute_prototype_logits
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method


class SoftKMeansLearner(EmbeddingLearner):
    def compare(self, embedded: EpisodeBatch) -> Tensor:
        prototypes = embedded.class_means(embedded.support)
        if embedded.unlabelled is not None:
            shots = embedded.support.shape[2]
            assignments = compute_prototype_logits(embedded.unlabelled, prototypes).softmax(-1).mT
            sums = shots * prototypes + assignments @ embedded.unlabelled
            prototypes = sums / (shots + assignments.sum(2, keepdim=True))
        return compute_prototype_logits(embedded.query, prototypes)


@METHODS.register("semi_protonet")
class SemiProtoNet(Method):
    family = "semi-supervised"
    trains_only_backbone = True

    unlabelled: PositiveInt = 10
    """Unlabeled images per episode."""

    def build(self, setup: LearnerContext) -> Learner:
        return SoftKMeansLearner(setup)

    @property
    def unlabelled_count(self) -> int:
        return self.unlabelled
