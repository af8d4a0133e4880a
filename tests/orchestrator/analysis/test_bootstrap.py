import numpy as np
import pandas as pd
import pytest

from data_prep.episodes.indices import EpisodeShape
from data_prep.episodes.sampler import sample_episodes
from learners.metrics.classification import compute_influence_values
from orchestrator.analysis.bootstrap import Bootstrap
from tests.builders import create_pool

SHAPE = EpisodeShape(2, 5, 5)
CLASS_CENTERS = np.array([[0, 0, 0, 0], [1.4, 0, 0.7, 0], [0, 1.2, 0, 0.7]])


def simulate_dataset(rng, patients_per_class):
    """Give each patient one to three images, with less variance within than between patients."""
    patient_count = 3 * patients_per_class
    patients = np.arange(patient_count).repeat(rng.integers(1, 4, patient_count))
    labels = patients % 3
    patient_effects = rng.normal(0, 0.9, (patient_count, 4))[patients]
    noise = rng.normal(0, 0.4, patient_effects.shape)
    return labels, patients, CLASS_CENTERS[labels] + patient_effects + noise


def compute_nearest_mean_logits(features, episodes):
    means = features[episodes.support].mean(2)
    return -np.square(features[episodes.query][:, :, None] - means[:, None]).sum(-1)


def estimate_score_and_difference(seed, patients_per_class, episode_count, metric):
    """Return a classifier's score, and its difference from one that uses half of the features."""
    labels, patients, features = simulate_dataset(np.random.default_rng(seed), patients_per_class)
    episodes = sample_episodes(create_pool(labels, patients), SHAPE, episode_count, seed, "test")
    bootstrap = Bootstrap(patients, labels, np.unique(patients), [0])
    estimates = []
    for feature_subset in (features, features[:, 1:3]):
        logits = compute_nearest_mean_logits(feature_subset, episodes)
        scores, influence_values = compute_influence_values(metric, logits, episodes)
        estimates.append(
            bootstrap.estimate_score({0: scores.mean()}, episodes, scores, influence_values)
        )
    return estimates[0], estimates[0] - estimates[1]


@pytest.mark.parametrize("metric", ["recall", "auroc", "f1"])
@pytest.mark.slow
def test_interval_covers_population_value_with_bounded_width(metric):
    population = estimate_score_and_difference(10_000, 4000, 8000, metric)
    replicates = [estimate_score_and_difference(seed, 20, 500, metric) for seed in range(120)]
    for expected, estimates in zip(population, zip(*replicates, strict=True), strict=True):
        low, high = np.transpose([estimate.compute_interval() for estimate in estimates])
        standard_error = np.std([estimate.value for estimate in estimates])
        assert np.mean((low <= expected.value) & (expected.value <= high)) >= 0.9
        assert np.mean(high - low) < 1.4 * 2 * 1.96 * standard_error


def test_interval_widens_when_patient_affects_score_only_through_support_set():
    patients = np.arange(40)
    labels = patients % 2
    episodes = sample_episodes(
        create_pool(labels, patients), EpisodeShape(2, 2, 4), 4000, 0, "test"
    )
    bootstrap = Bootstrap(patients, labels, patients, [0])
    contains_patient = (episodes.support == 0).any((1, 2))
    is_correct = np.repeat(1.0 - contains_patient[:, None], 8, axis=1)
    estimate = bootstrap.estimate_score(
        {0: is_correct.mean()}, episodes, is_correct.mean(1), is_correct
    )
    low, high = estimate.compute_interval()
    # The patient is in 10% of the support sets, and occurs up to three times in a resample.
    assert high - low == pytest.approx(0.3, abs=0.06)


def test_deviations_match_standard_error_when_only_seeds_vary():
    patients = np.arange(40)
    labels = patients % 2
    episodes = sample_episodes(create_pool(labels, patients), SHAPE, 10, 0, "test")
    scores_by_seed = dict(enumerate(np.random.default_rng(0).normal(0.7, 0.05, 30)))
    constant = np.ones(episodes.query.shape)
    bootstrap = Bootstrap(patients, labels, patients, list(scores_by_seed))
    estimate = bootstrap.estimate_score(scores_by_seed, episodes, constant.mean(1), constant)
    assert estimate.deviations.std() == pytest.approx(pd.Series(scores_by_seed).sem(), rel=0.1)
