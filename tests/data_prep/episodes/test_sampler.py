from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from data_prep.episodes.feasibility import validate_episode_shape
from data_prep.episodes.indices import EpisodeShape
from data_prep.episodes.pool import SamplePool
from data_prep.episodes.sampler import sample_episodes
from data_prep.episodes.smote import add_smote_samples
from data_prep.errors import InputError
from tests.builders import create_pool


def assert_valid_episodes(pool, episodes):
    """Assert correct labels, distinct samples, and patient-disjoint support and query sets."""
    assert (pool.label[episodes.support] == episodes.classes[..., None]).all()
    query_labels = np.take_along_axis(episodes.classes, episodes.answers, 1)
    assert (pool.label[episodes.query] == query_labels).all()
    for support, query in zip(episodes.support, episodes.query, strict=True):
        assert len({*support.ravel(), *query}) == support.size + query.size
        assert not set(pool.patients[support].ravel()) & set(pool.patients[query].ravel())


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 5)), min_size=8, max_size=20))
def test_rule_1_sample_episodes_is_patient_disjoint_unless_the_shape_is_infeasible(samples):
    labels, patients = np.array(samples).T
    pool = create_pool(labels, patients)
    shape = EpisodeShape(2, 2, 2)
    is_feasible = any(
        all(
            ((labels == label) & (np.array(partition)[patients] == subset)).sum() >= 2
            for label, subset in product((0, 1), repeat=2)
        )
        for partition in product((0, 1), repeat=6)
    )
    if is_feasible:
        validate_episode_shape(pool, shape, "ab", "test")
        assert_valid_episodes(pool, sample_episodes(pool, shape, 10, 0, "test"))
    else:
        with pytest.raises(InputError):
            validate_episode_shape(pool, shape, "ab", "test")


def test_sample_episodes_succeeds_when_rejection_sampling_fails():
    pool = create_pool([0] * 40 + [1] * 40, np.arange(80) // 20)
    assert_valid_episodes(pool, sample_episodes(pool, EpisodeShape(2, 20, 20), 3, 0, "test"))


def test_sample_episodes_finds_queries_when_one_patient_has_most_images():
    patients = np.r_[np.zeros(300, int), np.arange(1, 9), np.arange(10, 30)]
    pool = create_pool([0] * 308 + [1] * 20, patients)
    episodes = sample_episodes(pool, EpisodeShape(2, 2, 4), 50, 0, "test")
    assert_valid_episodes(pool, episodes)
    assert (pool.patients[episodes.support, 0] == 0).any(axis=(1, 2)).mean() > 0.9


def test_rule_1_smote_and_rotated_samples_have_the_patients_of_their_sources(phantom):
    pool = SamplePool.from_table(phantom.table)
    pool = add_smote_samples(pool, phantom.store, allow_in_query=False)
    pool = pool.add_rotations(14, as_new_classes=True)
    episodes = sample_episodes(pool, EpisodeShape(5, 5, 5), 200, 0, "training")
    patients = phantom.table["patient"].to_numpy()
    for support, query in zip(episodes.support, episodes.query, strict=True):
        source_rows = np.concatenate([pool.row[support], pool.partner[support]]).ravel()
        assert not set(patients[source_rows]) & set(patients[pool.row[query]])
    assert pool.step[episodes.support].any()
    assert not pool.step[episodes.query].any()
    assert len(pool.classes) == 56


def test_ignore_patient_ids_allows_a_patient_but_not_an_image_in_both_sets():
    pool = create_pool([0] * 6 + [1] * 6, [7] * 12).ignore_patient_ids()
    assert_valid_episodes(pool, sample_episodes(pool, EpisodeShape(2, 3, 3), 20, 0, "test"))


def test_sample_episodes_is_uniform_over_class_orders_and_images():
    pool = create_pool(np.arange(90) % 3, np.arange(90))
    episodes = sample_episodes(pool, EpisodeShape(2, 3, 4), 6000, 0, "test")
    order_counts = Counter(map(tuple, episodes.classes))
    assert len(order_counts) == 6
    assert chisquare(list(order_counts.values())).pvalue > 0.001
    assert chisquare(np.bincount(episodes.support.ravel())).pvalue > 0.001
    assert chisquare(np.bincount(episodes.query.ravel())).pvalue > 0.001


def test_sample_episodes_is_determined_by_the_seed():
    pool = create_pool(np.arange(90) % 3, np.arange(90))

    def sample_queries(seed):
        return sample_episodes(pool, EpisodeShape(2, 3, 4), 9, seed, "test").query

    assert (sample_queries(0) == sample_queries(0)).all()
    assert (sample_queries(0) != sample_queries(1)).any()
