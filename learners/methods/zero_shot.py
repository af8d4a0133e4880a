"""Zero-shot ProtoNet (Snell et al., 2017) and Relation Network (Sung et al., 2018).

Only its attributes represent a class; the support set is ignored. Both train with cross-entropy.
The dataset key `test_base_classes` selects generalized zero-shot evaluation.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from learners.data.batch import EpisodeBatch
from learners.functional.distances import compute_prototype_logits
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method

EMBEDDING_DIM = 128


class AttributeLearner(EmbeddingLearner):
    attributes: Tensor

    def __init__(self, setup: LearnerContext) -> None:
        super().__init__(setup)
        self.register_buffer("attributes", torch.tensor(setup.attributes), persistent=False)
        # The image and attribute projections. Their names are state dict keys.
        self.of_images: nn.Module = nn.Linear(setup.width, EMBEDDING_DIM)
        self.of_classes: nn.Module = nn.Linear(self.attributes.shape[1], EMBEDDING_DIM)

    def embed(self, inputs: Tensor) -> Tensor:
        return self.of_images(self.backbone(inputs))

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        prototypes = normalize(self.of_classes(self.attributes[embedded.classes]), dim=-1)
        return compute_prototype_logits(embedded.query, prototypes)


class AttributeRelationLearner(AttributeLearner):
    def __init__(self, setup: LearnerContext) -> None:
        super().__init__(setup)
        # Unless both inputs have the same scale, the ReLU hardly makes them interact.
        self.of_images = nn.Sequential(self.of_images, nn.LayerNorm(EMBEDDING_DIM))
        self.of_classes = nn.Sequential(self.of_classes, nn.LayerNorm(EMBEDDING_DIM))
        self.relation = nn.Sequential(nn.ReLU(), nn.Linear(EMBEDDING_DIM, 1))

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        """The sum of the two linear maps is a first layer on the concatenated pair."""
        class_embeddings = self.of_classes(self.attributes[embedded.classes])
        scores: Tensor = self.relation(embedded.query[:, :, None] + class_embeddings[:, None])
        return scores[..., 0]


@METHODS.register("zero_shot_protonet")
class ZeroShotProtoNet(Method):
    family = "metric"
    uses_attributes = True
    ignored_training_keys: ClassVar[frozenset[str]] = frozenset({"rotations"})

    def build(self, setup: LearnerContext) -> Learner:
        return AttributeLearner(setup)


@METHODS.register("zero_shot_relationnet")
class ZeroShotRelationNet(ZeroShotProtoNet):
    def build(self, setup: LearnerContext) -> Learner:
        return AttributeRelationLearner(setup)
