"""The LSTM meta-learner (Ravi and Larochelle, ICLR 2017): c = f * c - i * gradient.

An LSTM that all coordinates share sets the gates f and i. Unlike in the paper, it updates only a
zero-initialized head on centered features, and the outer loop trains the backbone.
"""

from math import exp, log

import torch
from torch import Tensor, nn

from data_prep.config import PositiveInt
from learners.data.batch import EpisodeBatch
from learners.functional.linear_heads import center_and_append_ones, compute_logit_gradients
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method

HIDDEN_DIM = 20
LOG_RANGE = 10  # Magnitudes below exp(-10) are encoded linearly.
INITIAL_GATES = (0.99, 0.01)  # Training starts from ordinary gradient descent.


def encode_log_and_sign(values: Tensor) -> Tensor:
    """Encode values of any magnitude at about unit scale (Andrychowicz et al., NeurIPS 2016)."""
    log_magnitude = values.abs().clamp_min(exp(-LOG_RANGE)).log() / LOG_RANGE
    return torch.stack([log_magnitude, (values * exp(LOG_RANGE)).clamp(-1, 1)], dim=-1)


class LstmLearner(EmbeddingLearner):
    def __init__(self, setup: LearnerContext, step_count: int) -> None:
        super().__init__(setup)
        self.step_count = step_count
        self.lstm = nn.LSTMCell(4, HIDDEN_DIM)
        self.gates = nn.Linear(HIDDEN_DIM + 3, 2)
        nn.init.uniform_(self.gates.weight, -0.01, 0.01)
        self.gates.bias.data = torch.tensor([log(gate / (1 - gate)) for gate in INITIAL_GATES])

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        support, query = center_and_append_ones(embedded)
        head = support.new_zeros(len(support), support.shape[2], embedded.classes.shape[1])
        gates = head.new_zeros(*head.shape, 2)
        state = None
        for _ in range(self.step_count):
            logits = support @ head
            gradient = support.mT @ compute_logit_gradients(logits, embedded)
            loss = self.task.compute_support_loss(logits, embedded).view(-1, 1, 1).expand_as(head)
            lstm_inputs = encode_log_and_sign(torch.stack([loss, gradient], dim=-1).detach())
            state = self.lstm(lstm_inputs.view(-1, 4), state)
            hidden = state[0].view(*head.shape, -1)
            gates = self.gates(torch.cat([hidden, head[..., None], gates], dim=-1)).sigmoid()
            head = gates[..., 0] * head - gates[..., 1] * gradient
        return query @ head


@METHODS.register("meta_lstm")
class MetaLstm(Method):
    family = "initialization"

    inner_steps: PositiveInt = 5

    def build(self, setup: LearnerContext) -> Learner:
        return LstmLearner(setup, self.inner_steps)
