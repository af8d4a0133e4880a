"""The Siamese network (Koch, Zemel and Salakhutdinov, 2015): a weighted L1 distance of pairs.

With several shots, a class's logit is the mean over its images.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from learners.data.batch import EpisodeBatch
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method

LOGIT_SCALE = 10.0  # Gives a useful range of logits for weights near 1 and a bias near 0.
MAX_CHUNK_ELEMENTS = 1 << 18  # Small enough to stay in a core's cache.


class SiameseLearner(EmbeddingLearner):
    def __init__(self, setup: LearnerContext) -> None:
        super().__init__(setup)
        self.weights = nn.Parameter(torch.ones(setup.width))
        self.bias = nn.Parameter(torch.tensor(0.5))

    def compute_pair_logits(self, embedded: EpisodeBatch) -> Tensor:
        """Return the log-odds of a same-class pair, of shape (episodes, ways, shots, queries)."""
        support = embedded.support
        query = embedded.query[:, None]
        chunk_size = max(MAX_CHUNK_ELEMENTS // query.numel(), 1)
        distances = [
            (chunk[:, :, None] - query).abs_().flatten(0, 2).mv(self.weights).view(len(chunk), -1)
            for chunk in support.flatten(1, 2).split(chunk_size, dim=1)
        ]
        means = torch.cat(distances, dim=1).view(*support.shape[:3], -1) / len(self.weights)
        return LOGIT_SCALE * (self.bias - means)

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        return embedded.class_means(self.compute_pair_logits(embedded)).mT

    def loss(self, batch: EpisodeBatch) -> Tensor:
        logits = self.compute_pair_logits(self.embed_batch(batch))
        is_same_class = batch.targets.mT[:, :, None].expand_as(logits)
        positive_weight = logits.new_full((), logits.shape[1] - 1)
        losses = binary_cross_entropy_with_logits(
            logits, is_same_class, reduction="none", pos_weight=positive_weight
        )
        return losses.mean((1, 2, 3))


@METHODS.register("siamese")
class Siamese(Method):
    family = "metric"

    def build(self, setup: LearnerContext) -> Learner:
        return SiameseLearner(setup)
