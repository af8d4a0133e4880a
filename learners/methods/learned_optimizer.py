"""Learning to Optimize (Li and Malik, ICLR 2017): an update rule learned by reinforcement.

The cost of a rollout is the sum of its objective values. Unlike in the paper, the policy is trained
by REINFORCE instead of guided policy search, and its action is a step size and a momentum for a
zero-initialized head on centered, normalized features. The query loss trains the backbone.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from data_prep.config import PositiveInt
from learners.data.batch import EpisodeBatch
from learners.functional.linear_heads import center_and_normalize, compute_logit_gradients
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method

HIDDEN_DIM = 50
ROLLOUT_COUNT = 8
EXPLORATION_STD = 0.3
BASE_STEP_SIZE = 1.0
L2_PENALTY = 5e-3


class Rollout(NamedTuple):
    coefficients: Tensor
    """Shape (rollouts, ways * shots, ways): the head as a combination of the support features."""
    cost: Tensor
    log_probability: Tensor
    """Of the sampled actions, up to a constant."""


class PolicyLearner(EmbeddingLearner):
    def __init__(self, setup: LearnerContext, step_count: int) -> None:
        super().__init__(setup)
        self.step_count = step_count
        output_layer = nn.Linear(HIDDEN_DIM, 2, bias=False)
        nn.init.zeros_(output_layer.weight)
        self.policy = nn.Sequential(nn.Linear(4, HIDDEN_DIM), nn.Softplus(), output_layer)

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        support, query = center_and_normalize(embedded)
        rollout = self.run_rollout(support @ support.mT, embedded, explore=False)
        return query @ (support.mT @ rollout.coefficients)

    def loss(self, batch: EpisodeBatch) -> Tensor:
        embedded = self.embed_batch(batch)
        support = center_and_normalize(embedded)[0].detach()
        gram = (support @ support.mT).expand(ROLLOUT_COUNT, -1, -1)
        _, cost, log_probability = self.run_rollout(gram, embedded, explore=True)
        standardized_cost = (cost - cost.mean()) / (cost.std() + 1e-8)
        policy_loss = (standardized_cost * (log_probability - log_probability.detach())).mean()
        return self.task.compute_query_loss(self.compare(embedded), batch) + policy_loss

    def run_rollout(self, gram: Tensor, batch: EpisodeBatch, *, explore: bool) -> Rollout:
        """Optimize one head per Gram matrix. With `explore`, the actions are sampled."""

        def compute_inner_product(first: Tensor, second: Tensor) -> Tensor:
            return (first * (gram @ second)).sum((1, 2)).detach()

        def compute_objective(head: Tensor) -> Tensor:
            loss = self.task.compute_support_loss(gram @ head, batch).detach()
            return loss + L2_PENALTY / 2 * compute_inner_product(head, head)

        head = torch.zeros_like(gram[..., : batch.classes.shape[1]])
        update = head
        objectives = [compute_objective(head)] * 2
        log_probability = gram.new_zeros(len(gram))
        for _ in range(self.step_count):
            gradient = compute_logit_gradients(gram @ head, batch) + L2_PENALTY * head
            observations = (
                objectives[-1],
                objectives[-1] - objectives[-2],
                compute_inner_product(gradient, gradient),
                compute_inner_product(gradient, update),
            )
            mean_action = self.policy(torch.stack(observations, dim=1).asinh())
            action = mean_action.detach()
            if explore:
                action = action + EXPLORATION_STD * torch.randn_like(mean_action)
                z_scores = (action - mean_action) / EXPLORATION_STD
                log_probability = log_probability - z_scores.square().sum(1) / 2
            log_step_size, momentum = action.clamp(-8, 8).T[..., None, None]
            update = momentum.tanh() * update - BASE_STEP_SIZE * log_step_size.exp() * gradient
            head = head + update
            objectives.append(compute_objective(head))
        return Rollout(head, torch.stack(objectives[2:]).sum(0), log_probability)


@METHODS.register("learned_optimizer")
class LearnedOptimizer(Method):
    family = "initialization"

    inner_steps: PositiveInt = 5

    def build(self, setup: LearnerContext) -> Learner:
        return PolicyLearner(setup, self.inner_steps)
