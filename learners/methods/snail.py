"""SNAIL (Mishra et al., ICLR 2018): causal attention and temporal convolutions on the support set.

Unlike in the paper, it processes the sequence once per class, with a membership flag instead of the
one-hot label, so that it is independent of the class order. All queries share the support states.
"""

import torch
from torch import Tensor, nn

from learners.data.batch import EpisodeBatch
from learners.functional.sequences import build_support_sequence
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method

EMBEDDING_DIM = 64
KEY_DIM = 64
VALUE_DIM = 16
FILTER_COUNT = 8
DILATIONS = (1, 2, 4)
FLAG_SCALE = 4.0  # The flag is one input among many features.


class _Attention(nn.Module):
    def __init__(self, input_dim: int) -> None:
        super().__init__()
        self.ask = nn.Linear(input_dim, KEY_DIM)  # The query projection; a state dict key.
        self.key = nn.Linear(input_dim, KEY_DIM)
        self.value = nn.Linear(input_dim, VALUE_DIM)
        with torch.no_grad():  # With equal projections, attention starts as a similarity.
            self.ask.weight.copy_(self.key.weight.mul_(2))

    def forward(self, states: Tensor, support_count: int) -> Tensor:
        logits = self.ask(states) @ self.key(states[:, :support_count]).mT / KEY_DIM**0.5
        causal_mask = torch.ones_like(logits[0], dtype=torch.bool).tril()
        attention = logits.masked_fill(~causal_mask, -torch.inf).softmax(-1)
        return attention @ self.value(states[:, :support_count])


class _GatedConvolution(nn.Module):
    def __init__(self, input_dim: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.taps = nn.Linear(input_dim, 4 * FILTER_COUNT)  # Two taps, each with content and gate.

    def forward(self, states: Tensor, support_count: int) -> Tensor:
        current, delayed = self.taps(states).chunk(2, dim=-1)
        positions = torch.arange(states.shape[1], device=states.device).clamp_max(support_count)
        delayed_positions = positions - self.dilation
        delayed = delayed[:, delayed_positions.clamp_min(0)] * (delayed_positions >= 0)[:, None]
        content, gate = (current + delayed).chunk(2, dim=-1)
        return content.tanh() * gate.sigmoid()


class SnailLearner(EmbeddingLearner):
    def __init__(self, setup: LearnerContext) -> None:
        super().__init__(setup)
        self.project = nn.Sequential(
            nn.Linear(setup.width, EMBEDDING_DIM), nn.LayerNorm(EMBEDDING_DIM)
        )
        self.blocks = nn.ModuleList()
        state_dim = EMBEDDING_DIM + 1
        for dilation in (None, *DILATIONS) * 2 + (None,):
            self.blocks.append(
                _GatedConvolution(state_dim, dilation) if dilation else _Attention(state_dim)
            )
            state_dim += FILTER_COUNT if dilation else VALUE_DIM
        self.score = nn.Linear(state_dim, 1, bias=False)

    def embed(self, inputs: Tensor) -> Tensor:
        return self.project(self.backbone(inputs))

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        support, labels = build_support_sequence(embedded)
        episode_count, support_count, ways = labels.shape
        features = torch.cat([support, embedded.query], dim=1)
        flags = nn.functional.pad(FLAG_SCALE * (2 * labels.mT - 1), (0, embedded.query.shape[1]))
        states = torch.cat(
            [features.repeat_interleave(ways, 0), flags.flatten(0, 1)[..., None]], -1
        )
        scores: Tensor = self.score(self.run_blocks(states, support_count)[:, support_count:])
        return scores.view(episode_count, ways, -1).mT

    def run_blocks(self, states: Tensor, support_count: int) -> Tensor:
        """The first `support_count` states are the support set. Each remaining state is a query,
        and is processed as if it directly followed the support set."""
        for block in self.blocks:
            states = torch.cat([states, block(states, support_count)], dim=-1)
        return states


@METHODS.register("snail")
class Snail(Method):
    family = "initialization"

    def build(self, setup: LearnerContext) -> Learner:
        return SnailLearner(setup)
