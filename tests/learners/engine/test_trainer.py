import copy

import torch

from learners.engine.trainer import Validation
from learners.trial.runner import build_learner, sample_training_episodes
from tests.builders import build_spec, build_trial_data, train


def train_with_spec(learner, spec, validation=None):
    loader = build_trial_data(spec).training
    episodes = sample_training_episodes(spec, loader.pool, 0)
    return train(learner, loader, episodes, spec.training, validation)


def test_early_stopping_restores_the_weights_with_the_best_validation_score():
    early_stopping = {"patience": 2, "every": 2}
    spec = build_spec("maml", frozen=True, train_episodes=20, early_stopping=early_stopping)
    learner = build_learner(spec, 2)
    scores = iter([0.5, 0.8, 0.8, 0.6, 0.99])
    states = []

    def compute_score():
        yield
        states.append(copy.deepcopy(learner.state_dict()))
        return next(scores)

    history = train_with_spec(learner, spec, Validation(compute_score, 2, lambda *_: False))
    assert (history.episodes, history.validation_score) == (8, 0.8)
    assert learner.scale.equal(states[1]["scale"])
    assert not learner.scale.equal(states[3]["scale"])


def test_training_stops_when_should_prune_returns_true():
    def compute_score():
        yield
        return 0.1

    spec = build_spec("maml", frozen=True, train_episodes=20)
    validation = Validation(compute_score, 5, lambda episode_count, _: episode_count == 10)
    history = train_with_spec(build_learner(spec, 2), spec, validation)
    assert (history.pruned, history.episodes) == (True, 10)


def test_training_averages_the_gradients_of_a_meta_batch():
    settings = {"meta_batch": 3, "optimizer": "sgd", "outer_lr": 1e4, "clip_norm": None}
    spec = build_spec("maml", frozen=True, train_episodes=3, **settings)
    learner = build_learner(spec, 2)
    loader = build_trial_data(spec).training
    batch = learner.task.load_batch(loader, sample_training_episodes(spec, loader.pool, 0))
    (gradient,) = torch.autograd.grad(learner.loss(batch).mean(), learner.scale)
    assert train_with_spec(learner, spec).updates == 1
    torch.testing.assert_close(learner.scale.detach() - 1, -1e4 * gradient, rtol=1e-2, atol=1e-6)
    assert (learner.scale - 1).abs().max() > 1e-4
