"""Samples episodes in which no patient is in both the support set and the query set."""

from dataclasses import replace
from functools import lru_cache
from math import comb

import numpy as np

from data_prep.episodes.disjoint_sampler import DisjointEpisodeSampler
from data_prep.episodes.indices import EpisodeIndices, EpisodeShape
from data_prep.episodes.pool import SamplePool
from data_prep.seeding import create_rng

SAMPLING_BATCH_SIZE = 2_000  # In episodes. It bounds the memory use.


def sample_episodes(
    pool: SamplePool, shape: EpisodeShape, episode_count: int, seed: int, seed_label: str
) -> EpisodeIndices:
    """Sample the classes in random order, then their support, then queries of other patients."""
    rng = create_rng("episodes", seed_label, seed)
    if pool.stratum is None:
        return _sample_unstratified(pool, shape, episode_count, rng)
    return _sample_stratified(pool, shape, episode_count, rng)


def add_unlabelled_samples(
    pool: SamplePool, episodes: EpisodeIndices, samples_per_episode: int, seed: int
) -> EpisodeIndices:
    """Add support candidates that are outside the support set and of no query's patient.

    They are sampled last, so the episodes equal those of every other method. If there are fewer
    than `samples_per_episode`, they are repeated.
    """
    rng = create_rng("unlabelled", seed)
    support_mask = np.ones(len(pool), bool) if pool.supporting is None else pool.supporting
    samples_by_label = {
        label: np.flatnonzero(support_mask & (pool.label == label)) for label in pool.classes
    }
    unlabelled = []
    for labels, support, query in zip(
        episodes.classes, episodes.support, episodes.query, strict=True
    ):
        samples = np.concatenate([samples_by_label[label] for label in labels])
        is_eligible = ~np.isin(pool.patients[samples], pool.patients[query]).any(1)
        if pool.stratum is not None:
            is_eligible &= pool.stratum[samples] == pool.stratum[query[0]]
        is_unused = is_eligible & ~np.isin(samples, support)
        candidates = samples[is_unused if is_unused.any() else is_eligible]
        unlabelled.append(np.resize(rng.permutation(candidates), samples_per_episode))
    return replace(episodes, unlabelled=np.stack(unlabelled))


@lru_cache(maxsize=32)
def find_usable_strata(pool: SamplePool, shape: EpisodeShape) -> list[np.ndarray]:
    """Return the samples of the feasible classes of each stratum that has `shape.ways` of them."""
    assert pool.stratum is not None
    normal_index = pool.normal_class_index
    strata = []
    for stratum in np.unique(pool.stratum[pool.stratum >= 0]):
        samples = np.flatnonzero(pool.stratum == stratum)
        sampler = DisjointEpisodeSampler(pool.select_samples(samples), shape, create_rng("check"))
        feasible_labels = [
            label
            for class_index, label in enumerate(sampler.pool.classes)
            if sampler.is_class_feasible(class_index)
        ]
        lacks_normal = (
            normal_index is not None and pool.classes[normal_index] not in feasible_labels
        )
        if not lacks_normal and len(feasible_labels) >= shape.ways:
            strata.append(samples[np.isin(pool.label[samples], feasible_labels)])
    return strata


def _sample_unstratified(
    pool: SamplePool, shape: EpisodeShape, episode_count: int, rng: np.random.Generator
) -> EpisodeIndices:
    sampler = DisjointEpisodeSampler(pool, shape, rng)
    class_indices = sampler.sample_classes(episode_count)
    batches = [
        sampler.fill_episodes(class_indices[start : start + SAMPLING_BATCH_SIZE])
        for start in range(0, episode_count, SAMPLING_BATCH_SIZE)
    ]
    return EpisodeIndices(
        classes=pool.classes[class_indices],
        support=np.concatenate([batch.support for batch in batches]),
        query=np.concatenate([batch.query for batch in batches]).reshape(episode_count, -1),
        answers=np.tile(np.arange(shape.ways).repeat(shape.queries), (episode_count, 1)),
    )


def _sample_stratified(
    pool: SamplePool, shape: EpisodeShape, episode_count: int, rng: np.random.Generator
) -> EpisodeIndices:
    """Sample uniformly over the pairs of a stratum and a combination of its feasible classes."""
    strata = find_usable_strata(pool, shape)
    fixed_ways = int(pool.normal_class_index is not None)
    combination_counts = [
        comb(len(set(pool.label[samples])) - fixed_ways, shape.ways - fixed_ways)
        for samples in strata
    ]
    probabilities = [count / sum(combination_counts) for count in combination_counts]
    episode_counts = rng.multinomial(episode_count, probabilities).tolist()
    parts = []
    for samples, count in zip(strata, episode_counts, strict=True):
        if count:
            part = _sample_unstratified(pool.select_samples(samples), shape, count, rng)
            parts.append(replace(part, support=samples[part.support], query=samples[part.query]))
    episodes = EpisodeIndices(
        classes=np.concatenate([part.classes for part in parts]),
        support=np.concatenate([part.support for part in parts]),
        query=np.concatenate([part.query for part in parts]),
        answers=np.concatenate([part.answers for part in parts]),
    )
    return episodes[rng.permutation(episode_count)]
