"""Meta-SGD (Li et al., 2017): MAML that also learns a learning rate for every weight.

The classes share the head's learning rates, so that their order cannot affect the result.
"""

import torch
from torch import nn

from learners.methods.adaptation.learner import MamlLearner
from learners.methods.adaptation.optimizers import InnerOptimizer
from learners.methods.base import METHODS, Learner, LearnerContext
from learners.methods.maml import Maml

OFFSET_GAIN = 10.0  # Factors near 1 must change faster than weights near 0.1.


class MetaSgdLearner(MamlLearner):
    """Each learning rate is `inner_lr` times a learned factor, which can become negative."""

    def __init__(self, setup: LearnerContext, config: "MetaSgd") -> None:
        super().__init__(setup, config)
        templates = [*self.get_encoder_parameters(), torch.empty(setup.width), torch.empty(1)]
        # The offsets of the factors from 1. Saved models contain this attribute's name.
        self.changes = nn.ParameterList(torch.zeros_like(template) for template in templates)

    def create_inner_optimizer(self) -> InnerOptimizer:
        assert self.config.inner_lr
        *encoder_offsets, weight_offsets, bias_offset = self.changes
        offsets = [*self.encoder.pack_parameters(encoder_offsets, 1), weight_offsets, bias_offset]
        factors = [1 + OFFSET_GAIN * offset for offset in offsets]
        return InnerOptimizer(self.config.inner_optimizer, self.config.inner_lr, factors)


@METHODS.register("meta_sgd")
class MetaSgd(Maml):
    def build(self, setup: LearnerContext) -> Learner:
        return MetaSgdLearner(setup, self)
