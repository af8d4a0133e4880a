"""Compares each method with a direct implementation of its defining equation."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid
from torch.nn.functional import binary_cross_entropy, cross_entropy, normalize
from torch.testing import assert_close

from learners.backbones.modules import PrecomputedFeatures
from learners.backbones.spec import BackboneSpec
from learners.data.batch import EpisodeBatch
from learners.functional.losses import compute_contrastive_loss
from learners.methods.base import METHODS, LearnerContext
from learners.methods.hallucination import mine_analogies
from learners.methods.mann import KEY_DIM

FEATURE_DIM = 6
WAYS = 3
SHOTS = 2
ATTRIBUTES = ((1.0, 0.0), (0.0, 1.0), (1.0, 1.0), (0.5, -1.0))
SUPPORT_LABELS = torch.arange(WAYS).repeat_interleave(SHOTS)
QUERY_LABELS = torch.arange(WAYS).repeat_interleave(2)
_RNG = torch.Generator().manual_seed(0)
SUPPORT = torch.randn(6, FEATURE_DIM, generator=_RNG)
QUERY = torch.randn(6, FEATURE_DIM, generator=_RNG)
UNLABELLED = torch.randn(6, FEATURE_DIM, generator=_RNG)
CENTERED_SUPPORT = SUPPORT - SUPPORT.mean(0)
CENTERED_QUERY = QUERY - SUPPORT.mean(0)
PROTOTYPES = SUPPORT.view(WAYS, SHOTS, -1).mean(1)
BATCH = EpisodeBatch(
    SUPPORT.view(1, WAYS, SHOTS, -1), QUERY[None], QUERY_LABELS[None], torch.tensor([[3, 0, 2]])
)


def build_frozen_learner(name, **settings):
    torch.manual_seed(0)
    features = PrecomputedFeatures(BackboneSpec("toy", 0, None, FEATURE_DIM, 0, 0))
    setup = LearnerContext(features, WAYS, 4, "fp32", attributes=ATTRIBUTES)
    return METHODS[name](**settings).build(setup).eval()


def assert_predictions_match(learner, logits, batch=BATCH):
    assert_close(learner(batch)[0].softmax(-1), logits.softmax(-1), atol=1e-4, rtol=1e-4)


def predict_with_adapted_head(update, step_count):
    """Return the query logits of a zero-initialized head after `step_count` calls of `update`."""
    weight = torch.zeros(FEATURE_DIM, WAYS, requires_grad=True)
    bias = torch.zeros(WAYS, requires_grad=True)
    for _ in range(step_count):
        loss = cross_entropy(CENTERED_SUPPORT @ weight + bias, SUPPORT_LABELS)
        weight_gradient, bias_gradient = torch.autograd.grad(loss, [weight, bias])
        weight = update(weight, weight_gradient)
        bias = update(bias, bias_gradient)
    return CENTERED_QUERY @ weight + bias


def compute_squared_distances(features, prototypes):
    return torch.cdist(features, prototypes).square()


def test_reptile_gradient_equals_initial_minus_adapted_weights():
    learner = build_frozen_learner("reptile", inner_lr=0.5, inner_steps=3).train()
    learner.loss(BATCH).backward()
    features = torch.cat([SUPPORT, QUERY])
    features = features - features.mean(0)
    labels = torch.cat([SUPPORT_LABELS, QUERY_LABELS])
    scale = torch.ones(FEATURE_DIM, requires_grad=True)
    weight = torch.zeros(FEATURE_DIM, WAYS, requires_grad=True)
    bias = torch.zeros(WAYS, requires_grad=True)
    optimizer = torch.optim.SGD([scale, weight, bias], 0.5)
    for _ in range(3):
        optimizer.zero_grad()
        cross_entropy((features * scale) @ weight + bias, labels).backward()
        optimizer.step()
    assert_close(learner.scale.grad, 1 - scale)


def test_meta_sgd_applies_and_trains_a_learning_rate_per_weight():
    learner = build_frozen_learner("meta_sgd", inner_lr=0.5, inner_steps=1)
    learner.changes[1].data = torch.linspace(-0.2, 0.2, FEATURE_DIM)
    learning_rates = 0.5 * torch.linspace(-1, 3, FEATURE_DIM)[:, None]

    def update(parameter, gradient):
        return parameter - (learning_rates if parameter.ndim == 2 else 0.5) * gradient

    assert_predictions_match(learner, predict_with_adapted_head(update, 1))
    learner.train().loss(BATCH).backward()
    assert learner.changes[1].grad.all()


def test_anil_equals_gradient_descent_on_the_head():
    learner = build_frozen_learner("anil", inner_lr=0.5, inner_steps=3)
    expected = predict_with_adapted_head(lambda weight, gradient: weight - 0.5 * gradient, 3)
    assert_predictions_match(learner, expected)


def test_meta_lstm_updates_the_head_as_a_cell_state():
    learner = build_frozen_learner("meta_lstm", inner_steps=3)
    learner.gates.weight.data.zero_()
    learner.gates.bias.data = torch.tensor([0.7, 0.4]).logit()
    expected = predict_with_adapted_head(lambda weight, gradient: 0.7 * weight - 0.4 * gradient, 3)
    assert_predictions_match(learner, expected)


@pytest.mark.slow
def test_learned_optimizer_starts_as_gradient_descent_and_training_reduces_its_cost():
    learner = build_frozen_learner("learned_optimizer", inner_steps=3)
    support = normalize(CENTERED_SUPPORT)
    head = torch.zeros(FEATURE_DIM, WAYS, requires_grad=True)
    for _ in range(3):
        objective = cross_entropy(support @ head, SUPPORT_LABELS) + 2.5e-3 * head.square().sum()
        head = head - torch.autograd.grad(objective, head)[0]
    assert_predictions_match(learner, normalize(CENTERED_QUERY) @ head)
    gram = (support @ support.T)[None]
    optimizer = torch.optim.Adam(learner.parameters(), 0.003)
    initial_cost = learner.run_rollout(gram, BATCH, explore=False).cost
    for _ in range(30):
        optimizer.zero_grad()
        learner.loss(BATCH).backward()
        optimizer.step()
    assert learner.run_rollout(gram, BATCH, explore=False).cost < 0.7 * initial_cost


def test_mann_gate_selects_the_least_used_or_the_most_recently_read_slot():
    learner = build_frozen_learner("mann")
    keys = torch.randn(1, 3, KEY_DIM)
    labels = torch.eye(3)[None]
    learner.gate.data.fill_(-30)
    assert_close(learner.build_memory(keys, labels), torch.cat([keys, labels], dim=2))
    learner.gate.data.fill_(30)
    memory = learner.build_memory(keys[:, [0, 0, 0]], labels)
    assert_close(memory[0, 0, KEY_DIM:], torch.ones(3), atol=1e-3, rtol=0)


def test_snail_is_causal_and_processes_queries_independently():
    learner = build_frozen_learner("snail")
    states = torch.randn(1, 9, 65)
    expected = learner.run_blocks(states, 6)
    assert_close(learner.run_blocks(states[:, :4], 4), expected[:, :4])
    assert_close(learner.run_blocks(states[:, [0, 1, 2, 3, 4, 5, 8]], 6)[:, 6], expected[:, 8])


def test_siamese_loss_is_balanced_cross_entropy_of_weighted_l1_distances():
    probabilities = (5 - 10 * torch.cdist(QUERY, SUPPORT, p=1) / FEATURE_DIM).sigmoid()
    is_same_class = (QUERY_LABELS[:, None] == SUPPORT_LABELS).float()
    expected = binary_cross_entropy(probabilities, is_same_class, 1 + is_same_class)
    assert_close(build_frozen_learner("siamese").loss(BATCH)[0], expected)


def test_triplet_loss_is_the_squared_softmax_weight_of_the_positive_distance():
    losses = [
        (QUERY[anchor] - SUPPORT[[positive, negative]]).norm(dim=1).softmax(0)[0] ** 2
        for anchor, positive, negative in product(range(6), repeat=3)
        if SUPPORT_LABELS[positive] == QUERY_LABELS[anchor] != SUPPORT_LABELS[negative]
    ]
    assert_close(build_frozen_learner("triplet").loss(BATCH)[0], torch.stack(losses).mean())


def test_matching_sums_the_attention_of_each_class():
    attention = (10 * normalize(QUERY) @ normalize(SUPPORT).T).softmax(-1)
    expected = attention.view(-1, WAYS, SHOTS).sum(-1).log()
    assert_predictions_match(build_frozen_learner("matching"), expected)


def test_protomed_adds_the_supervised_contrastive_loss():
    learner = build_frozen_learner("protomed")
    labels = torch.cat([SUPPORT_LABELS, QUERY_LABELS])
    projections = normalize(learner.branch(torch.cat([SUPPORT, QUERY])))
    anchor_losses = []
    for anchor in range(12):
        others = [index for index in range(12) if index != anchor]
        log_probabilities = (projections[others] @ projections[anchor] / 0.1).log_softmax(0)
        anchor_losses.append(-log_probabilities[labels[others] == labels[anchor]].mean())
    contrastive_loss = torch.stack(anchor_losses).mean()
    actual = compute_contrastive_loss(projections[None], torch.eye(3)[labels], 0.1)[0]
    assert_close(actual, contrastive_loss)
    protonet_loss = cross_entropy(-compute_squared_distances(QUERY, PROTOTYPES), QUERY_LABELS)
    assert_close(learner.loss(BATCH)[0], protonet_loss + 0.5 * contrastive_loss)


def test_semi_protonet_refines_prototypes_by_soft_k_means():
    soft_labels = (-compute_squared_distances(UNLABELLED, PROTOTYPES)).softmax(-1)
    assignments = torch.cat([torch.eye(3)[SUPPORT_LABELS], soft_labels])
    prototypes = assignments.T @ torch.cat([SUPPORT, UNLABELLED]) / assignments.sum(0)[:, None]
    expected = -compute_squared_distances(QUERY, prototypes)
    batch = replace(BATCH, unlabelled=UNLABELLED[None])
    assert_predictions_match(build_frozen_learner("semi_protonet"), expected, batch)


@pytest.mark.parametrize("name", ["zero_shot_protonet", "zero_shot_relationnet"])
def test_zero_shot_method_uses_class_attributes_and_ignores_the_support_set(name):
    learner = build_frozen_learner(name)
    images = learner.of_images(QUERY)
    classes = learner.of_classes(torch.tensor(ATTRIBUTES)[[3, 0, 2]])
    if name == "zero_shot_protonet":
        expected = -compute_squared_distances(images, normalize(classes))
    else:
        expected = torch.tensor([[learner.relation(a + b).item() for b in classes] for a in images])
    assert_predictions_match(learner, expected, replace(BATCH, support=0 * BATCH.support))


@pytest.mark.parametrize("name", ["hallucinator", "analogies"])
def test_hallucination_prototypes_average_real_and_generated_features(name):
    learner = build_frozen_learner(name, hallucinations=2)
    learner.hints.normal_()
    generated = [
        learner.generate_features(SUPPORT, condition) for condition in learner.select_conditions()
    ]
    prototypes = torch.stack([SUPPORT, *generated]).view(3, WAYS, SHOTS, -1).mean((0, 2))
    assert_predictions_match(learner, -compute_squared_distances(QUERY, prototypes))
    learner.loss(BATCH).backward()
    assert learner.of_seed.weight.grad.any()


def test_mine_analogies_selects_the_most_similar_difference_in_another_class():
    features = torch.randn(4, FEATURE_DIM)
    analogies = mine_analogies(torch.stack([features, features.roll(1, 0) + 9]))
    first, second = analogies.conditions.chunk(2, dim=1)
    assert_close(second - first, analogies.targets - analogies.seeds)
    assert ((first - analogies.seeds).abs() > 8).all()


def test_centroid_matches_scikit_learn():
    model = NearestCentroid().fit(normalize(CENTERED_SUPPORT).numpy(), SUPPORT_LABELS)
    centroids = torch.tensor(model.centroids_).float()
    expected = -10 * compute_squared_distances(normalize(CENTERED_QUERY), centroids)
    assert_predictions_match(build_frozen_learner("centroid"), expected)


def test_linear_probe_matches_scikit_learn():
    model = LogisticRegression(alpha=6 * 0.01, fit_intercept=False, tol=1e-9)
    model.fit(normalize(CENTERED_SUPPORT).numpy(), SUPPORT_LABELS)
    expected = model.predict_proba(normalize(CENTERED_QUERY).numpy())
    actual = build_frozen_learner("linear", penalty=0.01)(BATCH)[0].softmax(-1)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
