"""Checks, before any trial starts, that a pool can fill an episode shape."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from data_prep.episodes.disjoint_sampler import DisjointEpisodeSampler, InfeasibleEpisodeError
from data_prep.episodes.indices import EpisodeShape
from data_prep.episodes.pool import SamplePool
from data_prep.episodes.sampler import find_usable_strata
from data_prep.errors import InputError
from data_prep.seeding import create_rng

MAX_CHECKED_COMBINATIONS = 500
REDUCE_SHAPE_HINT = "Reduce `shots` or `queries`."


def validate_episode_shape(
    pool: SamplePool, shape: EpisodeShape, class_names: Sequence[str], split_name: str
) -> None:
    """Raise `InputError` if `pool` cannot fill `shape`. The message calls the pool `split_name`."""
    if len(pool.classes) < shape.ways:
        raise InputError(
            f"{shape.ways}-way episodes need {shape.ways} {split_name} classes, but there are "
            f"{len(pool.classes)}. Reduce `ways`, or change `test_classes`."
        )
    if pool.stratum is not None:
        _validate_strata(pool, shape, class_names, split_name)
        return
    if pool.anchored is not None and pool.normal_class_index is None:
        raise InputError(
            f"the {split_name} split has no image of `normal_class`. Add images of that class, "
            "or remove `normal_class`."
        )
    sampler = DisjointEpisodeSampler(pool, shape, create_rng("check"))
    _validate_class_sizes(sampler, class_names, split_name)
    _validate_patient_disjointness(sampler, class_names, split_name)


def _validate_strata(
    pool: SamplePool, shape: EpisodeShape, class_names: Sequence[str], split_name: str
) -> None:
    if not (strata := find_usable_strata(pool, shape)):
        raise InputError(
            f"match_on: no value of the column has {shape.ways} {split_name} classes with enough "
            f"images and patients for {_format_requirement(shape)}. {REDUCE_SHAPE_HINT}"
        )
    for samples in strata:
        stratum_pool = pool.select_samples(samples)
        validate_episode_shape(stratum_pool, shape, class_names, f"matched {split_name}")


def _validate_class_sizes(
    sampler: DisjointEpisodeSampler, class_names: Sequence[str], split_name: str
) -> None:
    shape = sampler.shape
    for class_index, label in enumerate(sampler.pool.classes):
        if sampler.has_enough_samples(class_index):
            continue
        class_name = _get_class_name(class_names, label)
        support_count = sampler.support_candidates.counts[class_index]
        query_count = sampler.query_candidates.counts[class_index]
        if sampler.pool.supporting is not None:
            raise InputError(
                f"{class_name} has {support_count} images for the support set and {query_count} "
                f"for the query set, which is too few for {_format_requirement(shape)}. "
                f"{REDUCE_SHAPE_HINT}"
            )
        raise InputError(
            f"{_format_requirement(shape)} need {shape.shots + shape.queries} images of each "
            f"{split_name} class, but {class_name} has {query_count} images. {REDUCE_SHAPE_HINT}"
        )


def _validate_patient_disjointness(
    sampler: DisjointEpisodeSampler, class_names: Sequence[str], split_name: str
) -> None:
    pool = sampler.pool
    try:
        sampler.fill_episodes(_select_class_combinations(sampler))
    except InfeasibleEpisodeError as error:
        class_sizes = "; ".join(
            f"{_get_class_name(class_names, label)} has {mask.sum()} images of "
            f"{len(set(pool.patients[mask, 0]))} patients"
            for label in error.labels
            if (mask := (pool.label == label) & (pool.step == 0)).any()
        )
        raise InputError(
            f"the {split_name} classes have too few patients for patient-disjoint sets of "
            f"{_format_requirement(sampler.shape)}: {class_sizes}. {REDUCE_SHAPE_HINT}"
        ) from error


def _select_class_combinations(sampler: DisjointEpisodeSampler) -> np.ndarray:
    """Return all combinations of class indices, or if too many, a sample that has every class."""
    class_count = len(sampler.pool.classes)
    ways = sampler.shape.ways
    if math.comb(class_count, ways) <= MAX_CHECKED_COMBINATIONS:
        class_indices = np.array(list(combinations(range(class_count), ways)))
    else:
        covering = np.resize(np.arange(class_count), (math.ceil(class_count / ways), ways))
        class_indices = np.concatenate([sampler.sample_classes(MAX_CHECKED_COMBINATIONS), covering])
    if (normal_index := sampler.pool.normal_class_index) is not None:
        has_normal = (class_indices == normal_index).any(1)
        class_indices[~has_normal, 0] = normal_index
    return class_indices


def _get_class_name(class_names: Sequence[str], label: int) -> str:
    return class_names[label % len(class_names)]  # Rotated classes follow the original classes.


def _format_requirement(shape: EpisodeShape) -> str:
    unit = "shots of distinct patients" if shape.shots_in == "patients" else "shots"
    return f"{shape.shots} {unit} and {shape.queries} queries"
