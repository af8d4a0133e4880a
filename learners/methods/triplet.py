"""The Triplet network (Hoffer and Ailon, 2015). It predicts the class of minimum mean distance.

Each query is the anchor of every pair of a positive and a negative support image.
"""

import torch
from torch import Tensor

from learners.data.batch import EpisodeBatch
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method


def _compute_distances(embedded: EpisodeBatch) -> Tensor:
    """Return Euclidean distances, of shape (episodes, ways, shots, queries)."""
    support = embedded.flat_support
    center = support.mean(1, keepdim=True)
    distances = torch.cdist(support - center, embedded.query - center)
    return distances.unflatten(1, embedded.support.shape[1:3])


class TripletLearner(EmbeddingLearner):
    def compare(self, embedded: EpisodeBatch) -> Tensor:
        return -embedded.class_means(_compute_distances(embedded)).mT

    def loss(self, batch: EpisodeBatch) -> Tensor:
        """Return the mean of the squared softmax weight of the positive's distance."""
        distances = _compute_distances(self.embed_batch(batch)).flatten(1, 2).mT
        is_positive = batch.targets @ batch.labels.T
        triplets = is_positive[..., None] * (1 - batch.labels @ batch.labels.T)
        losses = (distances[..., None] - distances[:, :, None]).sigmoid().square()
        return (triplets * losses).sum((1, 2, 3)) / triplets.sum((1, 2, 3))


@METHODS.register("triplet")
class Triplet(Method):
    family = "metric"
    trains_only_backbone = True

    def build(self, setup: LearnerContext) -> Learner:
        return TripletLearner(setup)
