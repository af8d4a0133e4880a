"""Evaluates a learner on episodes, in batches whose boundaries depend only on the episodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from data_prep.episodes.indices import EpisodeIndices
from learners.data.batch import EpisodeBatch
from learners.data.feed import EpisodeFeed
from learners.data.loaders import EpisodeLoader
from learners.engine.context import Coroutine, TrialContext
from learners.engine.steps import EvaluationStep
from learners.methods.base import AdaptingLearner, EmbeddingLearner, Learner
from learners.tasks.base import Task

MAX_TABLE_BYTES = 1 << 30  # Of embeddings. A U-Net's embeddings have the size of its images.


class DivergedError(ArithmeticError):
    """A loss or a prediction is not finite. A retry with the same settings would also diverge."""


@dataclass(frozen=True)
class Evaluation:
    outputs: np.ndarray
    """Shape (episodes, queries, ...): the result of `Task.reduce_outputs`."""
    adaptation: list[float]
    """The score before adaptation and after each inner step, on the curve episodes."""


class Evaluator(ABC):
    """Can run repeatedly, for example to validate during training."""

    def __init__(self, learner: Learner, context: TrialContext) -> None:
        self.learner = learner
        self.context = context

    @abstractmethod
    def run(self, *, resumable: bool = False) -> Coroutine[Evaluation]:
        """With `resumable`, finished batches are saved in the trial's checkpoints."""

    def _collect_outputs(
        self, batches: Sequence[Callable[[], Tensor]], resumable: bool
    ) -> Coroutine[list[Tensor]]:
        self.learner.eval()
        checkpointer = self.context.checkpointer
        outputs: list[Tensor] = []
        if resumable:
            # The batch boundaries depend on the device type.
            phase = f"test on {self.context.device.type}"
            restored = checkpointer.register_state(phase, lambda: outputs) or []
            outputs += [tensor.to(self.context.device) for tensor in restored]
        for run_batch in batches[len(outputs) :]:
            outputs.append(run_batch())
            if resumable:
                checkpointer.save_if_due()
            yield from self.context.finish_step()
        yield from self.context.wait_for_device()
        return outputs


def create_evaluator(
    learner: Learner,
    loader: EpisodeLoader,
    episodes: EpisodeIndices,
    context: TrialContext,
    curve_episode_count: int = 0,
) -> Evaluator:
    """An adapting classifier also scores each inner step of the first `curve_episode_count`."""
    if isinstance(learner, EmbeddingLearner):
        return EmbeddingEvaluator(learner, loader, episodes, context)
    return StepEvaluator(learner, loader, episodes, context, curve_episode_count)


class StepEvaluator(Evaluator):
    """Runs the learner's whole forward pass on each episode."""

    def __init__(
        self,
        learner: Learner,
        loader: EpisodeLoader,
        episodes: EpisodeIndices,
        context: TrialContext,
        curve_episode_count: int,
    ) -> None:
        super().__init__(learner, context)
        self.curve_step = None
        self.step = None
        if (
            isinstance(learner, AdaptingLearner)
            and curve_episode_count
            and learner.task.has_adaptation_curve
        ):
            predict = partial(_predict_trajectory, learner)
            curve_episodes = episodes[:curve_episode_count]
            self.curve_step = EvaluationStep(learner, predict, loader, curve_episodes, context)
            episodes = episodes[curve_episode_count:]
        if len(episodes):
            predict = partial(_predict_and_reduce, learner, learner.task)
            self.step = EvaluationStep(learner, predict, loader, episodes, context)

    def run(self, *, resumable: bool = False) -> Coroutine[Evaluation]:
        steps = [step for step in (self.curve_step, self.step) if step]
        batches = [partial(step.run, start) for step in steps for start in step.starts]
        outputs = yield from self._collect_outputs(batches, resumable)
        curve = []
        if self.curve_step:
            assert isinstance(self.learner, AdaptingLearner)
            batch_count = len(self.curve_step.starts)
            trajectories = torch.cat(outputs[:batch_count])
            outputs[:batch_count] = [trajectories[:, self.learner.steps]]
            score = partial(
                self.learner.task.scorer.compute_main_score, episodes=self.curve_step.feed.episodes
            )
            curve = [score(logits) for logits in trajectories.movedim(1, 0).cpu().numpy()]
        return Evaluation(_concatenate_finite(outputs), curve)


class EmbeddingEvaluator(Evaluator):
    """Embeds each image once, however many episodes contain it. The batches are large enough
    that CUDA graphs would gain nothing."""

    learner: EmbeddingLearner

    def __init__(
        self,
        learner: EmbeddingLearner,
        loader: EpisodeLoader,
        episodes: EpisodeIndices,
        context: TrialContext,
    ) -> None:
        super().__init__(learner, context)
        self.loader = loader
        self.episodes = episodes
        max_sample_count = MAX_TABLE_BYTES // learner.backbone.spec.output_bytes
        self.partitions = _partition_episodes(episodes, max_sample_count)

    def run(self, *, resumable: bool = False) -> Coroutine[Evaluation]:
        batches = [partial(self._compare, self.episodes[indices]) for indices in self.partitions]
        outputs = yield from self._collect_outputs(batches, resumable)
        order = np.concatenate(self.partitions).argsort()
        return Evaluation(_concatenate_finite(outputs)[order], [])

    @torch.no_grad()
    def _compare(self, episodes: EpisodeIndices) -> Tensor:
        task = self.learner.task
        embeddings = self._embed_samples(episodes)
        batch_size = embeddings.get_episode_batch_size(episodes)
        feed = EpisodeFeed(embeddings, episodes, batch_size)
        outputs = []
        for start in range(0, len(episodes), batch_size):
            feed.seek(start)
            selected = episodes[start : start + batch_size]
            batch = task.add_targets(feed.read_batch(), self.loader, selected)
            outputs.append(_predict_and_reduce(self.learner.compare, task, batch))
        return torch.cat(outputs)[: len(episodes)]

    def _embed_samples(self, episodes: EpisodeIndices) -> EpisodeLoader:
        """Return a loader of the embeddings of the samples in `episodes`."""
        learner = self.learner
        device = self.loader.device
        samples = _get_unique_samples(episodes)
        batch_size = self.loader.sample_batch_size
        table = None
        for start in range(0, len(samples), batch_size):
            stored = self.loader.load_samples(samples[start : start + batch_size])
            embeddings = learner.embed(learner.task.get_inputs(stored))
            if table is None:
                table = embeddings.new_empty(len(samples), *embeddings.shape[1:])
            table[start : start + batch_size] = embeddings
        assert table is not None
        positions = np.zeros((1, len(self.loader.pool)), np.int64)
        positions[0, samples] = np.arange(len(samples))
        return EpisodeLoader(self.loader.pool, device, table, positions)


def _predict_trajectory(learner: AdaptingLearner, batch: EpisodeBatch) -> Tensor:
    return torch.stack(learner.predict_trajectory(batch), dim=1)


def _predict_and_reduce(
    predict: Callable[[EpisodeBatch], Tensor], task: Task, batch: EpisodeBatch
) -> Tensor:
    outputs = predict(batch)
    # A reduction such as Dice would hide divergence.
    return task.reduce_outputs(outputs, batch).where(outputs.isfinite().all(), torch.nan)


def _concatenate_finite(outputs: list[Tensor]) -> np.ndarray:
    array = torch.cat(outputs).cpu().numpy()
    if not np.isfinite(array).all():
        raise DivergedError("some predictions are not finite; lower the learning rates")
    return array


def _partition_episodes(episodes: EpisodeIndices, max_sample_count: int) -> list[np.ndarray]:
    """Partition the episode indices so that each part has at most `max_sample_count` samples."""
    if len(_get_unique_samples(episodes)) <= max_sample_count:
        return [np.arange(len(episodes))]
    partitions: list[list[int]] = [[]]
    samples: set[int] = set()
    for index in np.lexsort(np.sort(episodes.classes).T):  # Equal classes share their samples.
        episode_samples = set(_get_unique_samples(episodes[index : index + 1]).tolist())
        if samples and len(samples) + len(episode_samples - samples) > max_sample_count:
            partitions.append([])
            samples = set()
        partitions[-1].append(index)
        samples |= episode_samples
    return [np.array(indices) for indices in partitions]


def _get_unique_samples(episodes: EpisodeIndices) -> np.ndarray:
    arrays = (episodes.support, episodes.query, episodes.unlabelled)
    samples = np.concatenate([array for array in arrays if array is not None], axis=None)
    return np.flatnonzero(np.bincount(samples))
