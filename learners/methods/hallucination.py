"""Methods that add generated features to the support set before they compute prototypes."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from data_prep.config import PositiveInt
from learners.data.batch import EpisodeBatch
from learners.functional.distances import compute_prototype_logits
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method

HIDDEN_DIM = 256
NOISE_DIM = 32
PAIR_QUEUE_SIZE = 64


class HallucinationLearner(EmbeddingLearner):
    """Generates features from a real feature vector, the seed, and a condition vector.

    The generator is a residual three-layer MLP, so it starts near the identity.
    """

    hints: Tensor
    """The stored conditions, of shape (conditions, condition_dim)."""

    def __init__(self, setup: LearnerContext, hallucination_count: int, conditions: Tensor) -> None:
        super().__init__(setup)
        self.hallucination_count = hallucination_count
        # These four names are state dict keys.
        self.register_buffer("hints", conditions)
        self.of_seed = nn.Linear(setup.width, HIDDEN_DIM)
        self.of_hint = nn.Linear(conditions.shape[1], HIDDEN_DIM)
        self.rest = nn.Sequential(
            nn.ReLU(),
            nn.Linear(HIDDEN_DIM, HIDDEN_DIM),
            nn.ReLU(),
            nn.Linear(HIDDEN_DIM, setup.width),
        )

    def generate_features(self, seeds: Tensor, conditions: Tensor) -> Tensor:
        return seeds + self.rest(self.of_seed(seeds) + self.of_hint(conditions))

    @abstractmethod
    def select_conditions(self) -> Tensor:
        """Return a tensor of shape (hallucinations, condition_dim)."""

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        seeds = embedded.support[:, :, :, None]
        generated = self.generate_features(seeds, self.select_conditions())
        prototypes = embedded.class_means(torch.cat([seeds, generated], dim=3).mean(3))
        return compute_prototype_logits(embedded.query, prototypes)


class NoiseHallucinationLearner(HallucinationLearner):
    """Wang et al. (CVPR 2018). The condition is noise, which is fixed at test time."""

    def select_conditions(self) -> Tensor:
        return torch.randn_like(self.hints) if self.training else self.hints


class AnalogyLearner(HallucinationLearner):
    """Hariharan and Girshick (ICCV 2017). The condition is a pair from one base class, and the
    generator learns to apply the pair's transformation to the seed.

    Unlike in the paper, the pairs consist of images instead of cluster centroids, they are mined
    within episodes while the backbone trains, and the classifier uses prototypes.
    """

    def select_conditions(self) -> Tensor:
        stride = max(PAIR_QUEUE_SIZE // self.hallucination_count, 1)
        # A copy, because `loss` updates the buffer before the backward pass.
        return self.hints[::stride][: self.hallucination_count].clone()

    def loss(self, batch: EpisodeBatch) -> Tensor:
        embedded = self.embed_batch(batch)
        features = self.task.merge_query_into_support(embedded).support[0].detach()
        ways, sample_count = features.shape[:2]
        analogies = mine_analogies(features)
        generated = self.generate_features(analogies.seeds, analogies.conditions)
        squared_error = (generated - analogies.targets).square().mean()
        regression_loss = squared_error / features.var().clamp_min(1e-8)
        labels = torch.arange(ways, device=features.device).repeat_interleave(sample_count)
        logits = compute_prototype_logits(generated[None], features.mean(1)[None])[0]
        classification_loss = nn.functional.cross_entropy(logits, labels)
        task_loss = self.task.compute_query_loss(self.compare(embedded), batch)
        self.hints.copy_(torch.cat([analogies.conditions[:1], self.hints[:-1]]))
        return task_loss + regression_loss + classification_loss


class Analogies(NamedTuple):
    """Each seed is to its target as the first half of its condition is to the second half."""

    seeds: Tensor
    conditions: Tensor
    targets: Tensor


def mine_analogies(features: Tensor) -> Analogies:
    """Pair consecutive samples of each class, and match each pair to the pair of an adjacent class
    with the most similar difference. `features` has the shape (ways, samples, feature_dim)."""
    targets = features.roll(1, dims=1)
    directions = normalize(targets - features, dim=-1)
    nearest = (directions @ directions.roll(1, dims=0).mT).argmax(-1, keepdim=True)
    pairs = torch.cat([features, targets], dim=-1)
    conditions = pairs.roll(1, dims=0).take_along_dim(nearest, dim=1)
    return Analogies(features.flatten(0, 1), conditions.flatten(0, 1), targets.flatten(0, 1))


@METHODS.register("hallucinator")
class Hallucinator(Method):
    family = "hallucination"

    hallucinations: PositiveInt = 2
    """Generated features per support image."""

    def build(self, setup: LearnerContext) -> Learner:
        noise = torch.randn(self.hallucinations, NOISE_DIM)
        return NoiseHallucinationLearner(setup, self.hallucinations, noise)


@METHODS.register("analogies")
class AnalogyHallucinator(Hallucinator):
    def build(self, setup: LearnerContext) -> Learner:
        pair_queue = torch.zeros(PAIR_QUEUE_SIZE, 2 * setup.width)
        return AnalogyLearner(setup, self.hallucinations, pair_queue)
