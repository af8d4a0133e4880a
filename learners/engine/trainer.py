"""The training loop, with validation, early stopping and pruning."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from data_prep.episodes.indices import EpisodeIndices
from learners.config import TrainingConfig
from learners.data.loaders import EpisodeLoader
from learners.engine.context import Coroutine, TrialContext
from learners.engine.evaluator import DivergedError
from learners.engine.steps import TrainingStep
from learners.methods.base import Learner

CURVE_POINT_COUNT = 20
VALIDATION_CURVE = "validation_score"

Curve = list[tuple[int, float]]


@dataclass(frozen=True)
class Validation:
    compute_score: Callable[[], Coroutine[float]]
    interval: int
    """Training episodes between validations."""
    should_prune: Callable[[int, float], bool]
    """Receives the number of episodes trained on and the validation score."""


@dataclass
class History:
    curves: dict[str, Curve] = field(default_factory=dict)
    """Each point is the number of episodes trained on, and a value."""
    episodes: int = 0
    updates: int = 0
    clipped_updates: int = 0
    validation_score: float | None = None
    """The score of the final weights."""
    pruned: bool = False
    seconds: float | None = None
    """None until training has finished."""

    def add_point(self, curve: str, value: float) -> None:
        self.curves.setdefault(curve, []).append((self.episodes, value))


class Trainer:
    def __init__(
        self,
        learner: Learner,
        loader: EpisodeLoader,
        episodes: EpisodeIndices,
        config: TrainingConfig,
        context: TrialContext,
        validation: Validation | None = None,
    ) -> None:
        self.learner = learner
        self.config = config
        self.context = context
        self.validation = validation
        self.episode_count = len(episodes)
        self.step = TrainingStep(learner, loader, episodes, config, context)
        self.history = History()
        self.recent_losses: list[Tensor] = []  # Since the last point of the loss curve.
        self.best_weights: dict[str, Tensor] | None = None

    def run(self) -> Coroutine[History]:
        checkpointer = self.context.checkpointer
        if state := checkpointer.register_state("training", self._get_state):
            self._load_state(state)
        if self.history.seconds is None:
            self.learner.train()
            while (yield from self._run_step()):
                checkpointer.save_if_due()
            self._finish()
        return self.history

    def _run_step(self) -> Coroutine[bool]:
        """Make one update. Return whether training continues."""
        history = self.history
        start = history.episodes
        losses = self.step.run(start)
        self.recent_losses.append(losses)
        history.episodes += len(losses)
        history.updates += 1
        is_last = history.episodes == self.episode_count
        yield from self.context.finish_step()

        def has_crossed(interval: int) -> bool:
            return is_last or history.episodes // interval > start // interval

        if has_crossed(math.ceil(self.episode_count / CURVE_POINT_COUNT)):
            yield from self.context.wait_for_device()
            self._record_loss()
        if self.validation and has_crossed(self.validation.interval):
            score = yield from self.validation.compute_score()
            self.learner.train()
            history.validation_score = score
            history.add_point(VALIDATION_CURVE, score)
            if self._should_stop_early():
                return False
            history.pruned = not is_last and bool(
                self.validation.should_prune(history.episodes, score)
            )
        return not (is_last or history.pruned)

    def _finish(self) -> None:
        if self.best_weights is not None:
            self.learner.load_state_dict(self.best_weights)
            self.history.validation_score = max(self._get_validation_scores())
        self.best_weights = None
        self.history.clipped_updates = int(self.step.clipped_count)
        self.step.optimizer.zero_grad()
        self.step.optimizer.state.clear()
        self.history.seconds = self.context.get_seconds()

    def _get_state(self) -> dict[str, Any]:
        return {
            "weights": self.learner.state_dict(),
            "optimizer": self.step.optimizer.state_dict()["state"],
            "clipped_count": self.step.clipped_count,
            "history": asdict(self.history),
            "recent_losses": self.recent_losses,
            "best_weights": self.best_weights,
            "rng_states": self.context.get_rng_states(),
        }

    def _load_state(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state["weights"])
        self.step.load_optimizer_state(state["optimizer"])
        self.step.clipped_count.copy_(state["clipped_count"])
        self.history = History(**state["history"])
        self.recent_losses = [losses.to(self.context.device) for losses in state["recent_losses"]]
        self.best_weights = state["best_weights"]
        self.context.set_rng_states(state["rng_states"])
        if self.validation:  # A pruner uses the best score so far.
            for episode_count, score in self.history.curves.get(VALIDATION_CURVE, []):
                self.validation.should_prune(episode_count, score)

    def _record_loss(self) -> None:
        loss = torch.cat(self.recent_losses).mean().item()
        self.recent_losses = []
        if not math.isfinite(loss):
            raise DivergedError(
                f"the loss is not finite after {self.history.episodes} episodes; "
                "lower the learning rates"
            )
        self.history.add_point("train_loss", loss)

    def _should_stop_early(self) -> bool:
        if not self.config.early_stopping:
            return False
        scores = self._get_validation_scores()
        validations_since_best = len(scores) - 1 - scores.index(max(scores))
        if not validations_since_best:
            self.best_weights = copy.deepcopy(self.learner.state_dict())
        return validations_since_best >= self.config.early_stopping.patience

    def _get_validation_scores(self) -> list[float]:
        return [score for _, score in self.history.curves[VALIDATION_CURVE]]
