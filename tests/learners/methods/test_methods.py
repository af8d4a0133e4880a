"""Properties of every registered classification method."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from learners.data.batch import EpisodeBatch
from learners.engine.evaluator import DivergedError
from learners.methods.base import METHODS
from learners.methods.relationnet import Dropout
from learners.trial.runner import (
    build_learner,
    run_trial,
    sample_training_episodes,
    sample_trial_episodes,
)
from tests.builders import build_spec, build_trial_data, evaluate, list_methods, train

every_method = pytest.mark.parametrize("name", list_methods("classification"))
trained_and_frozen = pytest.mark.parametrize("frozen", [False, True], ids=["trained", "frozen"])


def train_short_trial(name, frozen, **settings):
    torch.manual_seed(0)
    spec = build_spec(name, frozen=frozen, inner_steps=2, **settings)
    data = build_trial_data(spec)
    learner = build_learner(spec, data.class_count)
    if spec.training:
        train(
            learner,
            data.training,
            sample_training_episodes(spec, data.training.pool, 0),
            spec.training,
        )
    return learner, data.test, sample_trial_episodes(spec, data.test.pool, 3, 0, "test")


def assert_logits_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.ptp(expected, axis=-1).max() + 1e-7)


@every_method
@trained_and_frozen
def test_rule_3_prediction_depends_only_on_the_support_set_and_its_query(name, frozen):
    learner, loader, episodes = train_short_trial(name, frozen)
    state = copy.deepcopy(learner.state_dict())
    batch_outputs = evaluate(learner, loader, episodes).outputs
    last_episode = episodes[2:]
    single_query = replace(
        last_episode, query=last_episode.query[:, 5:6], answers=1 - last_episode.answers[:, 5:6]
    )
    assert_logits_close(evaluate(learner, loader, single_query).outputs[0, 0], batch_outputs[2, 5])
    torch.testing.assert_close(learner.state_dict(), state, rtol=0, atol=0)


@every_method
@trained_and_frozen
def test_rule_3_predictions_are_equivariant_to_the_class_order(name, frozen):
    learner, loader, episodes = train_short_trial(name, frozen, inner_optimizer="sgd")
    swapped = replace(
        episodes, support=episodes.support[:, ::-1].copy(), classes=episodes.classes[:, ::-1].copy()
    )
    expected = evaluate(learner, loader, episodes).outputs
    assert_logits_close(evaluate(learner, loader, swapped).outputs[..., ::-1], expected)


def test_maml_prediction_depends_on_other_queries_when_transductive():
    learner, loader, episodes = train_short_trial("maml", False, transductive=True)
    fewer_queries = replace(episodes, query=episodes.query[:, :4], answers=episodes.answers[:, :4])
    full_outputs = evaluate(learner, loader, episodes).outputs[:, :4]
    subset_outputs = evaluate(learner, loader, fewer_queries).outputs
    with pytest.raises(AssertionError):
        assert_logits_close(full_outputs, subset_outputs)


@every_method
@trained_and_frozen
@pytest.mark.slow
def test_rule_4_result_is_deterministic_for_a_seed(name, frozen):
    spec = build_spec(name, frozen=frozen, inner_steps=2, test_episodes=2, train_episodes=2)
    first = run_trial(spec, build_trial_data(spec), 0)
    other_seed = run_trial(spec, build_trial_data(spec), 1)
    repeated = run_trial(spec, build_trial_data(spec), 0)
    assert (first.outputs == repeated.outputs).all()
    assert first.episodes_hash == repeated.episodes_hash != other_seed.episodes_hash


@every_method
@pytest.mark.slow
def test_method_learns_on_the_phantom_dataset(name):
    settings = {"inner_steps": 2, "train_episodes": 80, "test_episodes": 40, "shots": 1}
    if not METHODS[name]().requires_training(frozen=False):
        settings |= {"inner_steps": 8, "shots": 3, "test_episodes": 15}
    if name == "reptile":
        settings["inner_steps"] = 3
    spec = build_spec(name, **settings)
    data = build_trial_data(spec)
    recall = run_trial(spec, data, 0).scores.overall["recall"]
    assert recall > (0.6 if spec.attributes else 0.75)
    if spec.training:
        untrained_recall = run_trial(replace(spec, training=None), data, 0).scores.overall["recall"]
        assert recall > untrained_recall + 0.04


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "lion"])
def test_outer_optimizer_reduces_the_training_loss(optimizer):
    spec = build_spec(
        "protonet", train_episodes=60, optimizer=optimizer, schedule="cosine", clip_norm=5
    )
    losses = [
        loss for _, loss in run_trial(spec, build_trial_data(spec), 0).history.curves["train_loss"]
    ]
    assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[:5])


def test_run_trial_raises_when_training_diverges():
    spec = build_spec("protonet", optimizer="sgd", outer_lr=1e30)
    with pytest.raises(DivergedError):
        run_trial(spec, build_trial_data(spec), 0)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_protonet_matches_its_distance_equation(distance):
    learner = build_learner(build_spec("protonet", frozen=True, distance=distance), 2)
    support = torch.randn(3, 4, 5, 6)
    query = torch.randn(3, 7, 6)
    prototypes = support.mean(2)
    expected = {
        "euclidean": -(torch.cdist(query, prototypes) ** 2),
        "cosine": 10 * torch.cosine_similarity(query[:, :, None], prototypes[:, None], dim=-1),
    }
    logits = learner(EpisodeBatch(support, query, None, None))
    torch.testing.assert_close(logits.softmax(-1), expected[distance].softmax(-1))


def test_relationnet_equals_an_mlp_on_concatenated_pairs():
    learner = build_learner(build_spec("relationnet", frozen=True), 2).eval()
    feature_dim = learner.backbone.spec.width
    support = torch.randn(1, 2, 3, feature_dim)
    query = torch.randn(1, 1, feature_dim)
    pairs = torch.cat([support.view(6, feature_dim), query[0].expand(6, -1)], dim=1)
    first_layer = torch.cat(learner.halves.weight.chunk(2), dim=1)
    expected = learner.score(learner.relation(pairs @ first_layer.T)).view(2, 3).mean(1)
    torch.testing.assert_close(learner(EpisodeBatch(support, query, None, None))[0, 0], expected)
    layers = [layer for layer in (*learner.relation, learner.score) if isinstance(layer, nn.Linear)]
    assert [first_layer.shape, *(layer.weight.shape for layer in layers)] == [
        (512, 2 * feature_dim),
        (256, 512),
        (1, 256),
    ]


def test_dropout_zeroes_each_unit_with_probability_0_3_and_preserves_the_mean():
    torch.manual_seed(0)
    outputs = Dropout()(torch.ones(50_000, 8))
    np.testing.assert_allclose((outputs == 0).float().mean(0), 0.3, atol=0.01)
    np.testing.assert_allclose(outputs.mean(0), 1, atol=0.015)
