from dataclasses import replace

import numpy as np
import pytest
import torch

from data_prep.cache import load_memmap
from data_prep.episodes.indices import EpisodeShape
from data_prep.episodes.pool import SamplePool
from learners.data.loaders import ImageLoader
from learners.methods.data_ml import compute_difficulty_aware_loss
from learners.trial.runner import build_learner, run_trial, sample_training_episodes
from tests.builders import CPU, build_spec, build_trial_data


@pytest.mark.parametrize(
    ("loss", "omega", "expected_value", "expected_gradient"),
    [
        (0.5, 1, 0.346573590, 1.693147181),  # ln 2 / 2; ln 2 + 1
        (0.5, 5, 0.021660849, 0.279108494),  # ln 2 / 32; 5 ln 2 / 16 + 1 / 16
        (0.9, 3, 1.678584533, 12.885281776),  # 0.729 ln 10; 2.43 ln 10 + 7.29
        (1.0, 5, 13.815510558, 69.077552790),  # 6 ln 10; 30 ln 10
        (2.0, 3, 110.524084464, 165.786126696),  # 48 ln 10; 72 ln 10
    ],
)
def test_difficulty_aware_loss_matches_analytic_values_below_and_above_one(
    loss, omega, expected_value, expected_gradient
):
    task_loss = torch.tensor(loss, dtype=torch.float64, requires_grad=True)
    result = compute_difficulty_aware_loss(task_loss, omega, floor=1e-6)
    result.backward()
    assert result.item() == pytest.approx(expected_value, abs=1e-8)
    assert task_loss.grad.item() == pytest.approx(expected_gradient, abs=1e-8)


def test_difficulty_aware_loss_has_a_finite_gradient_at_zero():
    loss = torch.zeros((), requires_grad=True)
    compute_difficulty_aware_loss(loss, 0.5, floor=1e-6).backward()
    assert loss.grad.isfinite()


def test_difficulty_aware_loss_has_finite_positive_gradients_near_one():
    losses = (1 + torch.arange(-200, 200) * 2.0**-24).requires_grad_()
    compute_difficulty_aware_loss(losses, 7, floor=1e-6).sum().backward()
    assert (losses.grad.isfinite() & (losses.grad > 0)).all()


@pytest.mark.parametrize("head", ["zero", "learned"])
def test_data_ml_with_conv4_has_the_published_parameter_count(head):
    spec = build_spec("data_ml", size=84, head=head)
    spec = replace(spec, shape=EpisodeShape(5, 1, 1))
    assert build_learner(spec, 5).count_parameters() == 121_093


def test_data_ml_equals_maml_without_its_loss_and_rotations():
    def compute_outputs(name, **settings):
        spec = build_spec(name, inner_steps=2, **settings)
        return run_trial(spec, build_trial_data(spec), 0).outputs

    expected = compute_outputs("maml")
    assert (compute_outputs("data_ml", difficulty_aware=False, rotations="off") == expected).all()
    assert (compute_outputs("data_ml", rotations="off") != expected).any()


@pytest.mark.parametrize(("clip_norm", "expected_count"), [(1e-6, 4), (1e6, 0)])
def test_history_counts_updates_whose_gradient_is_clipped(clip_norm, expected_count):
    spec = build_spec("da_ml", inner_steps=1, clip_norm=clip_norm)
    assert run_trial(spec, build_trial_data(spec), 0).history.clipped_updates == expected_count


@pytest.mark.parametrize(("as_classes", "class_count"), [(True, 56), (False, 14)])
def test_rotated_pool_loads_rotated_images_with_new_or_original_labels(
    phantom, as_classes, class_count
):
    unrotated = SamplePool.from_table(phantom.table)
    pool = unrotated.add_rotations(14, as_new_classes=as_classes)
    images = ImageLoader(pool, CPU, load_memmap(phantom.store)).load_samples(
        np.arange(4) * len(unrotated)
    )
    assert len(pool.classes) == class_count
    for quarter_turns in range(4):
        assert images[quarter_turns].equal(images[0].rot90(quarter_turns, (1, 2)))


def test_training_episodes_repeat_evenly_when_task_pool_is_set():
    spec = build_spec("maml", train_episodes=30, task_pool=10)
    episodes = sample_training_episodes(spec, build_trial_data(spec).training.pool, 0)
    assert np.unique(episodes.query, axis=0, return_counts=True)[1].tolist() == [3] * 10
