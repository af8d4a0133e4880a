"""Relation Network (Sung et al., CVPR 2018), with the chest paper's MLP as relation module."""

import torch
from torch import Tensor, nn

from learners.data.batch import EpisodeBatch
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method
from learners.precision import enable_autocast

HIDDEN_DIMS = (512, 256)
DROPOUT_PROBABILITY = 0.3


class RelationLearner(EmbeddingLearner):
    """Scores each pair of a support image and a query, and averages the scores by class.

    The first layer is linear in [support, query], so its two blocks (`halves`) are applied per
    image instead of per pair. Layers before a BatchNorm need no bias.
    """

    def __init__(self, setup: LearnerContext) -> None:
        super().__init__(setup)
        self.precision = setup.precision
        self.halves = nn.Linear(setup.width, 2 * HIDDEN_DIMS[0], bias=False)
        bound = (2 * setup.width) ** -0.5  # The default for the whole layer's fan-in.
        nn.init.uniform_(self.halves.weight, -bound, bound)
        self.relation = nn.Sequential(
            *_create_activation_layers(HIDDEN_DIMS[0]),
            nn.Linear(*HIDDEN_DIMS, bias=False),
            *_create_activation_layers(HIDDEN_DIMS[1]),
        )
        self.score = nn.Linear(HIDDEN_DIMS[1], 1)

    def embed(self, inputs: Tensor) -> Tensor:
        features = self.backbone(inputs)
        with enable_autocast(self.precision, inputs.device):
            return self.halves(features)

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        support = embedded.support[..., : HIDDEN_DIMS[0]]
        query = embedded.query[..., HIDDEN_DIMS[0] :]
        pairs = query[:, :, None, None] + support[:, None]  # (episodes, queries, ways, shots, 512)
        with enable_autocast(self.precision, pairs.device):
            hidden = self.relation(pairs.flatten(0, -2))
        scores: Tensor = self.score(hidden.float())
        return embedded.class_means(scores.view(pairs.shape[:-1]).movedim(1, -1)).mT


class Dropout(nn.Module):
    """Splits each random 64-bit word into four samples.

    Generating one random number per unit would take a sixth of the training time.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return inputs
        words = inputs.new_empty(inputs.numel() // 4, dtype=torch.int64).random_(-(2**63), None)
        threshold = round((DROPOUT_PROBABILITY - 0.5) * 2**16)
        keep_mask = words.view(torch.int16).view(inputs.shape) >= threshold
        return inputs * keep_mask.to(inputs.dtype) / (1 - DROPOUT_PROBABILITY)


def _create_activation_layers(feature_dim: int) -> list[nn.Module]:
    return [nn.BatchNorm1d(feature_dim), nn.ReLU(inplace=True), Dropout()]


@METHODS.register("relationnet")
class RelationNet(Method):
    family = "metric"

    def build(self, setup: LearnerContext) -> Learner:
        return RelationLearner(setup)
