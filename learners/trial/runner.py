"""One trial: a pure function of a specification, data and a seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import torch
from torch import nn

from data_prep.episodes.indices import (
    EpisodeIndices,
    EpisodeShape,
    sample_minibatches,
    sample_shuffled_epochs,
)
from data_prep.episodes.pool import SamplePool
from data_prep.episodes.sampler import add_unlabelled_samples, sample_episodes
from data_prep.hashing import compute_digest
from data_prep.seeding import create_rng, derive_seed
from learners.backbones.factory import create_backbone
from learners.backbones.modules import Backbone, PrecomputedFeatures
from learners.data.loaders import EpisodeLoader
from learners.engine.concurrent_trials import run_alone
from learners.engine.context import Coroutine, TrialContext
from learners.engine.evaluator import create_evaluator
from learners.engine.trainer import History, Trainer, Validation
from learners.methods.base import Learner, LearnerContext
from learners.metrics.classification import Scores
from learners.trial.spec import TrialSpec

CURVE_EPISODE_COUNT = 100

# A worker samples the same episodes for every backbone and learner.
_sample_cached_episodes = lru_cache(maxsize=32)(sample_episodes)


@dataclass(frozen=True)
class TrialData:
    """The splits of a trial. Tuning trials receive no test split."""

    training: EpisodeLoader | None
    validation: EpisodeLoader | None
    test: EpisodeLoader | None
    class_count: int
    is_ordinal: bool = False
    novel: tuple[int, ...] = ()

    @property
    def device(self) -> torch.device:
        loader = self.test or self.validation or self.training
        assert loader
        return loader.device


@dataclass(frozen=True)
class PruningConfig:
    validation_count: int
    episode_count: int
    """Episodes in each validation."""
    should_prune: Callable[[int, float], bool]


@dataclass(frozen=True)
class TrialResult:
    scores: Scores
    episodes: EpisodeIndices
    """The test episodes, as rows of the dataset."""
    outputs: np.ndarray
    episodes_hash: str
    history: History
    adaptation: list[float]
    parameter_count: int
    train_seconds: float
    test_seconds: float


def run_trial(spec: TrialSpec, data: TrialData, seed: int) -> TrialResult:
    return run_alone(partial(train_and_test, spec, data, seed), data.device)[1]


def train_and_test(
    spec: TrialSpec, data: TrialData, seed: int, context: TrialContext
) -> Coroutine[tuple[Learner, TrialResult]]:
    assert data.test
    learner = initialize_trial(spec, data, derive_seed("weights", seed), context)
    history = yield from _train(learner, spec, data, seed, context)
    episodes = sample_trial_episodes(spec, data.test.pool, spec.test_episodes, seed, "test")
    evaluator = create_evaluator(learner, data.test, episodes, context, CURVE_EPISODE_COUNT)
    evaluation = yield from evaluator.run(resumable=True)
    context.release_graphs()
    scorer = spec.task_definition.scorer
    scores = scorer.compute_scores(evaluation.outputs, episodes, is_ordinal=data.is_ordinal)
    stored = _convert_to_dataset_rows(episodes, data.test.pool)
    train_seconds = history.seconds or 0.0
    return learner, TrialResult(
        scores=replace(
            scores, overall=scores.overall | scorer.compute_novelty_scores(scores, data.novel)
        ),
        episodes=stored,
        outputs=evaluation.outputs,
        episodes_hash=compute_digest(
            [stored.classes, stored.support, stored.query, stored.answers]
        ),
        history=history,
        adaptation=evaluation.adaptation,
        parameter_count=learner.count_parameters(),
        train_seconds=train_seconds,
        test_seconds=context.get_seconds() - train_seconds,
    )


def run_tuning_trial(
    spec: TrialSpec, data: TrialData, seed: int, pruning: PruningConfig, context: TrialContext
) -> Coroutine[History]:
    learner = initialize_trial(spec, data, derive_seed("weights", seed), context)
    return (yield from _train(learner, spec, data, seed, context, pruning))


def run_pretraining(
    spec: TrialSpec, data: TrialData, context: TrialContext
) -> Coroutine[nn.Module]:
    """Return the trained network. One run serves all seeds."""
    learner = initialize_trial(spec, data, derive_seed("pretraining"), context)
    yield from _train(learner, spec, data, 0, context)
    assert isinstance(learner.backbone, Backbone)
    return learner.backbone.network


def initialize_trial(
    spec: TrialSpec, data: TrialData, torch_seed: int, context: TrialContext
) -> Learner:
    """Configure the active `context` for `spec`, and return the untrained learner."""
    torch.set_num_threads(spec.threads)
    context.set_seed(torch_seed)
    context.eager_reason = spec.eager_reason
    return build_learner(spec, data.class_count).to(context.device)


def build_learner(spec: TrialSpec, class_count: int) -> Learner:
    backbone = (
        PrecomputedFeatures(spec.backbone)
        if spec.frozen
        else create_backbone(spec.backbone, spec.precision)
    )
    return spec.method.build(
        LearnerContext(
            backbone, spec.shape.ways, class_count, spec.precision, spec.task, spec.attributes
        )
    )


def sample_trial_episodes(
    spec: TrialSpec,
    pool: SamplePool,
    count: int,
    seed: int,
    purpose: str,
    shape: EpisodeShape | None = None,
) -> EpisodeIndices:
    episodes = _sample_cached_episodes(pool, shape or spec.shape, count, seed, purpose)
    unlabelled_count = spec.method.unlabelled_count
    return (
        add_unlabelled_samples(pool, episodes, unlabelled_count, seed)
        if unlabelled_count
        else episodes
    )


def sample_training_episodes(spec: TrialSpec, pool: SamplePool, seed: int) -> EpisodeIndices:
    assert spec.training
    count = spec.training.train_episodes
    if spec.method.minibatch_size:
        return sample_minibatches(pool, spec.method.minibatch_size, count, seed)
    task_count = spec.training.task_pool
    shape = spec.training_shape
    episodes = sample_trial_episodes(spec, pool, task_count or count, seed, "training", shape)
    if task_count:
        return episodes[sample_shuffled_epochs(task_count, count, create_rng("task pool", seed))]
    return episodes


def _train(
    learner: Learner,
    spec: TrialSpec,
    data: TrialData,
    seed: int,
    context: TrialContext,
    pruning: PruningConfig | None = None,
) -> Coroutine[History]:
    validation = _create_validation(learner, spec, data, seed, context, pruning)
    if spec.training and spec.training.train_episodes:
        assert data.training
        episodes = sample_training_episodes(spec, data.training.pool, seed)
        trainer = Trainer(learner, data.training, episodes, spec.training, context, validation)
        return (yield from trainer.run())
    score = (yield from validation.compute_score()) if validation else None
    return History(validation_score=score)


def _create_validation(
    learner: Learner,
    spec: TrialSpec,
    data: TrialData,
    seed: int,
    context: TrialContext,
    pruning: PruningConfig | None,
) -> Validation | None:
    if spec.training and (early_stopping := spec.training.early_stopping):
        interval = early_stopping.every
        episode_count = early_stopping.episodes
    elif pruning:
        train_episodes = spec.training.train_episodes if spec.training else 0
        interval = max(math.ceil(train_episodes / pruning.validation_count), 1)
        episode_count = pruning.episode_count
    else:
        return None
    assert data.validation
    episodes = sample_trial_episodes(spec, data.validation.pool, episode_count, seed, "validation")
    evaluator = create_evaluator(learner, data.validation, episodes, context)

    def compute_score() -> Coroutine[float]:
        evaluation = yield from evaluator.run()
        return spec.task_definition.scorer.compute_main_score(evaluation.outputs, episodes)

    return Validation(
        compute_score, interval, pruning.should_prune if pruning else lambda *_: False
    )


def _convert_to_dataset_rows(episodes: EpisodeIndices, pool: SamplePool) -> EpisodeIndices:
    unlabelled = episodes.unlabelled
    return EpisodeIndices(
        classes=_downcast(episodes.classes),
        support=_downcast(pool.row[episodes.support]),
        query=_downcast(pool.row[episodes.query]),
        answers=_downcast(episodes.answers),
        unlabelled=None if unlabelled is None else _downcast(pool.row[unlabelled]),
    )


def _downcast(indices: np.ndarray) -> np.ndarray:
    return indices.astype(np.min_scalar_type(indices.max()))
