"""The training step and the evaluation step. They are the same on every device."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from data_prep.episodes.indices import EpisodeIndices
from learners.config import TrainingConfig
from learners.data.augmentations import AUGMENTATIONS
from learners.data.batch import EpisodeBatch
from learners.data.loaders import EpisodeLoader
from learners.engine.context import TrialContext
from learners.engine.cuda_graph import StepRunner
from learners.methods.base import Learner


class TrainingStep:
    """One optimizer update on `config.meta_batch` episodes."""

    def __init__(
        self,
        learner: Learner,
        loader: EpisodeLoader,
        episodes: EpisodeIndices,
        config: TrainingConfig,
        context: TrialContext,
    ) -> None:
        self.learner = learner
        self.config = config
        self.feed = learner.task.create_feed(loader, episodes, config.meta_batch)
        self.parameters = list(learner.parameters())
        self.learning_rate = torch.zeros((), device=loader.device)
        self.optimizer = _create_optimizer(config, self.parameters, self.learning_rate)
        self.clipped_count = torch.zeros((), dtype=torch.int64, device=loader.device)
        self._runner = StepRunner(context, len(episodes) // config.meta_batch)

    def run(self, start: int) -> Tensor:
        """Train on the batch that begins at episode `start`. Return the loss of each episode."""
        episode_count = len(self.feed.episodes)
        self.feed.seek(start)
        self.learning_rate.fill_(_compute_learning_rate(self.config, start / episode_count))
        if start + self.feed.batch_size > episode_count:
            return self.compute(episode_count - start)
        return self._runner.run(self)

    def compute(self, episode_count: int | None = None) -> Tensor:
        episode_count = episode_count or self.feed.batch_size
        self.optimizer.zero_grad()
        losses = []
        for index in range(episode_count):  # Only one episode's autograd graph is in memory.
            batch = self.learner.task.build_batch(self.feed.read_batch(slice(index, index + 1)))
            for name in self.config.augmentations:
                batch = AUGMENTATIONS[name](batch)
            loss = self.learner.loss(batch).sum()
            (loss / episode_count).backward()
            losses.append(loss.detach())
        if max_norm := self.config.clip_norm:
            norm = nn.utils.clip_grad_norm_(self.parameters, max_norm)
            self.clipped_count += norm > max_norm
        self.optimizer.step()
        return torch.stack(losses)

    def get_mutable_tensors(self) -> list[Tensor]:
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        return [*self.learner.parameters(), *self.learner.buffers(), *moments, self.clipped_count]

    def load_optimizer_state(self, state: dict[int, Any]) -> None:
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        self.optimizer.param_groups[0]["lr"] = self.learning_rate  # Loading copies the tensor.


class EvaluationStep:
    """Applies `predict` to one batch of episodes, without changing the learner.

    Args:
        predict: Returns a tensor whose first dimension is the batch's episodes.
    """

    def __init__(
        self,
        learner: Learner,
        predict: Callable[[EpisodeBatch], Tensor],
        loader: EpisodeLoader,
        episodes: EpisodeIndices,
        context: TrialContext,
    ) -> None:
        self.task = learner.task
        self.predict = predict
        batch_size = loader.get_episode_batch_size(episodes)
        self.feed = self.task.create_feed(loader, episodes, batch_size)
        self.starts = range(0, len(episodes), batch_size)
        self._runner = StepRunner(context, len(self.starts))

    def run(self, start: int) -> Tensor:
        self.feed.seek(start)
        return self._runner.run(self)[: len(self.feed.episodes) - start]

    @torch.no_grad()
    def compute(self) -> Tensor:
        return self.predict(self.task.build_batch(self.feed.read_batch()))

    def get_mutable_tensors(self) -> list[Tensor]:
        return []


def _compute_learning_rate(config: TrainingConfig, progress: float) -> float:
    assert config.outer_lr
    decay = (1 + math.cos(math.pi * progress)) / 2 if config.schedule == "cosine" else 1
    return min(config.outer_lr * decay, torch.finfo(torch.float32).max)


def _create_optimizer(
    config: TrainingConfig, parameters: list[nn.Parameter], learning_rate: Tensor
) -> torch.optim.Optimizer:
    optimizer: torch.optim.Optimizer
    if config.optimizer == "lion":
        from timm.optim.lion import Lion  # Slow to import.

        optimizer = Lion(parameters, foreach=False)  # Its foreach path takes no tensor `lr`.
    elif config.optimizer == "sgd":
        optimizer = torch.optim.SGD(parameters, momentum=0.9, fused=True)
    else:
        optimizer = torch.optim.Adam(parameters, fused=True, capturable=learning_rate.is_cuda)
    optimizer.param_groups[0]["lr"] = learning_rate
    return optimizer
