"""ProtoMed (Ouahab and Ahmed): ProtoNet with a supervised contrastive branch.

It follows the chest paper's description. The branch's size and weight are this project's choice.
"""

import torch
from torch import Tensor, nn

from data_prep.config import PositiveFloat
from learners.data.batch import EpisodeBatch
from learners.functional.losses import compute_contrastive_loss
from learners.methods.base import METHODS, Learner, LearnerContext, Method
from learners.methods.protonet import EuclideanProtoNet

PROJECTION_DIM = 128
TEMPERATURE = 0.1


class ProtoMedLearner(EuclideanProtoNet):
    def __init__(self, setup: LearnerContext, contrastive_weight: float) -> None:
        super().__init__(setup)
        self.contrastive_weight = contrastive_weight
        self.branch = nn.Sequential(
            nn.Linear(setup.width, PROJECTION_DIM),
            nn.ReLU(),
            nn.Linear(PROJECTION_DIM, PROJECTION_DIM),
        )

    def loss(self, batch: EpisodeBatch) -> Tensor:
        embedded = self.embed_batch(batch)
        projections = self.branch(torch.cat([embedded.flat_support, embedded.query], dim=1))
        labels = torch.cat([batch.labels.expand(len(projections), -1, -1), batch.targets], dim=1)
        contrastive_loss = compute_contrastive_loss(projections, labels, TEMPERATURE)
        task_loss = self.task.compute_query_loss(self.compare(embedded), batch)
        return task_loss + self.contrastive_weight * contrastive_loss


@METHODS.register("protomed")
class ProtoMed(Method):
    family = "metric"
    trains_only_backbone = True

    contrastive_weight: PositiveFloat = 0.5
    """The weight of the contrastive loss, relative to the ProtoNet loss."""

    def build(self, setup: LearnerContext) -> Learner:
        return ProtoMedLearner(setup, self.contrastive_weight)
