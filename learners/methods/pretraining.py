"""Methods that pretrain a backbone on the base data, before few-shot training."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from learners.data.augmentations import apply_intensity_jitter, apply_random_affine
from learners.data.batch import EpisodeBatch
from learners.functional.losses import compute_contrastive_loss
from learners.methods.base import Learner, LearnerContext, Method
from learners.methods.protonet import ProtoNet
from learners.methods.supervised import Supervised, SupervisedLearner

RECONSTRUCTION_SIZE = 32


class AutoencoderLearner(SupervisedLearner):
    """Reconstructs a downsampled copy of each image from its features."""

    def __init__(self, setup: LearnerContext) -> None:
        super().__init__(setup)
        self.head = nn.Linear(setup.width, 64 * 4 * 4)
        self.decoder = nn.Sequential(nn.Unflatten(1, (64, 4, 4)))
        for in_channels, out_channels in ((64, 32), (32, 16), (16, 3)):
            self.decoder.extend([nn.ReLU(), nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1)])

    def loss(self, batch: EpisodeBatch) -> Tensor:
        targets = functional.adaptive_avg_pool2d(batch.query[0], RECONSTRUCTION_SIZE) / 127.5 - 1
        return (self.decoder(self.embed(batch.query)[0]) - targets).square().mean()[None]


class SimClrLearner(SupervisedLearner):
    """SimCLR (Chen et al., ICML 2020): a contrastive loss on two views of each image."""

    def __init__(self, setup: LearnerContext) -> None:
        super().__init__(setup)
        self.head = nn.Linear(setup.width, 256)
        self.projection = nn.Sequential(nn.ReLU(), nn.Linear(256, 128))

    def loss(self, batch: EpisodeBatch) -> Tensor:
        views = apply_intensity_jitter(apply_random_affine(torch.cat([batch.query] * 2, dim=1)))
        labels = torch.eye(batch.query.shape[1], device=views.device).repeat(2, 1)
        return compute_contrastive_loss(self.projection(self.embed(views)), labels, temperature=0.2)


class AutoencoderPretraining(Supervised):
    def build(self, setup: LearnerContext) -> Learner:
        return AutoencoderLearner(setup)


class ContrastivePretraining(Supervised):
    def build(self, setup: LearnerContext) -> Learner:
        return SimClrLearner(setup)


PRETRAINING_METHODS: dict[str, Method] = {
    "supervised": Supervised(),
    "autoencoder": AutoencoderPretraining(),
    "contrastive": ContrastivePretraining(),
    "meta": ProtoNet(),
}
