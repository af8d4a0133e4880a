"""Extrapolates the duration of a trial from a few of its steps, in a group as in a sweep."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import torch

from learners.engine.concurrent_trials import MEASURED_STEP_COUNT, MemoryMonitor
from learners.engine.context import TrialContext
from learners.engine.evaluator import StepEvaluator, create_evaluator
from learners.engine.runtime import configure_runtime
from learners.engine.steps import EvaluationStep, TrainingStep
from learners.methods.base import EmbeddingLearner
from learners.trial.runner import (
    TrialData,
    initialize_trial,
    sample_training_episodes,
    sample_trial_episodes,
)
from learners.trial.spec import TrialSpec

MAX_SAMPLED_EPISODES = 1000
SLOW_EMBEDDING_EPISODE_COUNT = 2


@dataclass(frozen=True)
class TrialTiming:
    """Wall time divided by `group_size`."""

    setup_seconds: float
    """Building the learner, sampling episodes, warm-up, capture and verification."""
    train_seconds: float
    test_seconds: float
    group_size: int
    execution: str

    @property
    def total_seconds(self) -> float:
        return self.setup_seconds + self.train_seconds + self.test_seconds


class _TimedTrial:
    """Each `run_*` method enqueues work and returns the fraction of its phase that this is."""

    def __init__(self, spec: TrialSpec, data: TrialData, seed: int, context: TrialContext) -> None:
        assert data.test
        self.spec = spec
        self.context = context
        self.learner = initialize_trial(spec, data, seed, context)
        self.training_step = None
        if spec.training and data.training:
            count = min(spec.training.train_episodes, MAX_SAMPLED_EPISODES)
            short = replace(
                spec, training=spec.training.model_copy(update={"train_episodes": count})
            )
            episodes = sample_training_episodes(short, data.training.pool, seed)
            self.training_step = TrainingStep(
                self.learner, data.training, episodes, spec.training, context
            )
            self.training_starts = cycle(range(0, count, spec.training.meta_batch))
        count = min(spec.test_episodes, MAX_SAMPLED_EPISODES)
        is_slow = spec.backbone.dense or (context.device.type == "cpu" and not spec.frozen)
        if isinstance(self.learner, EmbeddingLearner) and is_slow:
            count = min(count, SLOW_EMBEDDING_EPISODE_COUNT)
        episodes = sample_trial_episodes(spec, data.test.pool, count, seed, "test")
        self.evaluator = create_evaluator(self.learner, data.test, episodes, context)
        self.test_fraction = count / spec.test_episodes
        if not (spec.frozen or spec.backbone.dense):  # Each image is embedded only once.
            image_count = len(np.union1d(episodes.support, episodes.query))
            self.test_fraction = max(self.test_fraction, image_count / len(data.test.pool))

    def run_training_step(self) -> float:
        assert self.training_step and self.spec.training
        self.learner.train()
        losses = self.training_step.run(next(self.training_starts))
        return len(losses) / self.spec.training.train_episodes

    def run_test_step(self) -> float:
        if not isinstance(self.evaluator, StepEvaluator):
            for _ in self.evaluator.run():
                pass
            return self.test_fraction
        step: EvaluationStep | None = self.evaluator.step
        assert step
        self.learner.eval()
        return len(step.run(0)) / self.spec.test_episodes

    def warm_up(self) -> None:
        for _ in range(MEASURED_STEP_COUNT if self.context.supports_graphs else 1):
            if self.training_step:
                self.run_training_step()
            if isinstance(self.evaluator, StepEvaluator):
                self.run_test_step()


def time_trial(
    spec: TrialSpec,
    data: TrialData,
    max_group_size: int,
    seconds_per_phase: float,
    gpu_fraction: float = 1.0,
) -> TrialTiming:
    """Time training and testing for about `seconds_per_phase` each, without early stopping."""
    device = data.device
    trials: list[_TimedTrial] = []
    with configure_runtime(device), ExitStack() as stack:
        monitor = MemoryMonitor(device, gpu_fraction)
        group_size = 1
        started = time.perf_counter()
        while len(trials) < group_size:
            context = TrialContext(device, stream_index=len(trials))
            stack.callback(context.close)
            with context.activate():
                trials.append(_TimedTrial(spec, data, len(trials), context))
                trials[-1].warm_up()
            if len(trials) == 1:
                group_size = monitor.estimate_group_size(max_group_size)
        _synchronize(device)
        setup_seconds = (time.perf_counter() - started) / group_size
        train_seconds = 0.0
        if trials[0].training_step:
            train_seconds = _time_phase(trials, _TimedTrial.run_training_step, seconds_per_phase)
        test_seconds = _time_phase(trials, _TimedTrial.run_test_step, seconds_per_phase)
    execution = trials[0].context.describe_execution()
    return TrialTiming(setup_seconds, train_seconds, test_seconds, group_size, execution)


def _time_phase(
    trials: Sequence[_TimedTrial], run_step: Callable[[_TimedTrial], float], seconds: float
) -> float:
    """Return the seconds of one trial's whole phase. The rounds between synchronizations double."""
    completed_fraction = 0.0
    round_count = 1
    started = time.perf_counter()
    while not completed_fraction or time.perf_counter() - started < seconds / 2:
        for _ in range(round_count):
            for trial in trials:
                with trial.context.activate():
                    completed_fraction += run_step(trial)
        _synchronize(trials[0].context.device)
        round_count *= 2
    return (time.perf_counter() - started) / completed_fraction


def _synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
