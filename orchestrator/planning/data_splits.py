"""Builds the training, validation and test pools of a cell, and checks their feasibility."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from data_prep.cache import ensure_cached
from data_prep.datasets.dataset import Dataset
from data_prep.datasets.splits import (
    Split,
    get_novel_classes,
    select_cross_dataset_base,
    split_off_test,
    split_off_validation,
)
from data_prep.episodes.feasibility import validate_episode_shape
from data_prep.episodes.indices import EpisodeShape
from data_prep.episodes.pool import QUARTER_TURNS, SamplePool
from data_prep.episodes.sampler import find_usable_strata
from data_prep.episodes.smote import add_smote_samples
from data_prep.errors import InputError
from data_prep.hashing import compute_digest
from data_prep.metadata.manifest import IS_TEST_COLUMN, resolve_metadata_column
from learners.config import TrainingConfig


@dataclass(frozen=True)
class ImageSubset:
    """The images that one feature table covers: the base rows or the test rows of a dataset."""

    id: str
    store: str
    """The cache key of the dataset's images."""
    length: int
    rotation_count: int

    @property
    def rows(self) -> str:
        """The cache key of the row indices."""
        return f"pools/{self.id}.rows.npy"


@dataclass(frozen=True)
class PoolReference:
    """The cache keys of a pool and its images."""

    id: str
    subset: ImageSubset

    @property
    def pool(self) -> str:
        return f"pools/{self.id}.npz"


@dataclass(frozen=True)
class TrialDataSpec:
    training: PoolReference | None
    validation: PoolReference | None
    test: PoolReference | None
    class_count: int
    is_ordinal: bool
    novel: tuple[int, ...] = ()
    pretraining: PoolReference | None = None

    @property
    def pools(self) -> list[PoolReference]:
        return [pool for pool in (self.training, self.validation, self.test) if pool]

    @property
    def ids(self) -> list[str | None]:
        return [pool.id if pool else None for pool in (self.training, self.validation, self.test)]


@dataclass(frozen=True)
class _CachedPool:
    reference: PoolReference
    samples: SamplePool
    dataset: Dataset


class ExperimentSplits:
    """The splits of an experiment for one value of `separate_patients` and of `match_on`.

    Each pool is built once, and checked once for each episode shape.
    """

    def __init__(
        self,
        test_dataset: Dataset,
        train_dataset: Dataset,
        *,
        separate_patients: bool,
        match_on: str | None,
        validation_ways: int | None = None,
    ) -> None:
        """If `validation_ways` is set, the validation split for it replaces the test split."""
        self.test_dataset = test_dataset
        self.train_dataset = train_dataset
        self.uses_one_dataset = train_dataset is test_dataset
        self.separate_patients = separate_patients
        self.match_on = match_on and resolve_metadata_column(
            test_dataset.table, match_on, "match_on"
        )
        self.split = split_off_test(test_dataset, separate_patients=separate_patients)
        self.shares_classes = self.uses_one_dataset and not get_novel_classes(test_dataset)
        if validation_ways:
            self.split = self._split_rows(self.split.train, validation_ways)
        self._pools: dict[Hashable, _CachedPool] = {}
        self._checked_shapes: set[tuple[str, EpisodeShape]] = set()

    @cached_property
    def base_rows(self) -> pd.DataFrame:
        if self.uses_one_dataset:
            return self.split.train
        return select_cross_dataset_base(self.train_dataset, self.test_dataset, self.split.holdout)

    @cached_property
    def test_rows(self) -> pd.DataFrame:
        return _select_evaluation_rows(self.test_dataset, self.split.holdout)

    @cached_property
    def novel_labels(self) -> tuple[int, ...]:
        """The test classes that have no training image."""
        base_labels = set(self.base_rows["label"]) if self.uses_one_dataset else set()
        return tuple(sorted(set(self.test_rows["label"]) - base_labels))

    @property
    def tests_seen_and_unseen(self) -> bool:
        return 0 < len(self.novel_labels) < self.test_rows["label"].nunique()

    def build_test_pool(self, shape: EpisodeShape) -> PoolReference:
        if "test" not in self._pools:
            pool = SamplePool.from_table(self.test_rows)
            column_split = self.test_dataset.reader.split
            if column_split and column_split.support_from == "base":
                is_query = self.test_rows[IS_TEST_COLUMN].to_numpy(bool)
                pool = replace(pool, queryable=is_query, supporting=~is_query)
            self._pools["test"] = self._cache_pool(self.test_dataset, self.test_rows, pool, "test")
        self._check_feasibility(self._pools["test"], shape, "test")
        return self._pools["test"].reference

    def build_validation_pool(self, shape: EpisodeShape) -> PoolReference:
        key = ("validation", shape.ways)
        if key not in self._pools:
            dataset = self.train_dataset
            rows = self._split_rows(self.base_rows, shape.ways).holdout
            pool = SamplePool.from_table(_select_evaluation_rows(dataset, rows))
            self._pools[key] = self._cache_pool(dataset, self.base_rows, pool, "validation")
        self._check_feasibility(self._pools[key], shape, "validation")
        return self._pools[key].reference

    def build_training_pool(
        self, config: TrainingConfig, shape: EpisodeShape | None, validation_ways: int | None
    ) -> PoolReference:
        """Return the base split with the SMOTE samples and rotations that `config` requests.

        Args:
            shape: The shape of a training episode, or None for minibatch training.
            validation_ways: If set, exclude the validation split for this number of ways.
        """
        key = ("training", config.smote, config.rotations, validation_ways)
        if key not in self._pools:
            rows = self.base_rows
            if validation_ways:
                rows = self._split_rows(rows, validation_ways).train
            if rows.empty:
                raise InputError("the training split is empty. List fewer `test_classes`.")
            dataset = self.train_dataset
            pool = SamplePool.from_table(rows)
            if config.smote != "off":
                pool = add_smote_samples(
                    pool,
                    dataset.store,
                    allow_in_query=config.smote == "both",
                    excluded_label=dataset.normal,
                )
            if config.rotations != "off":
                class_count = len(dataset.class_names)
                pool = pool.add_rotations(class_count, as_new_classes=config.rotations == "classes")
            self._pools[key] = self._cache_pool(dataset, self.base_rows, pool, "training")
        if shape:
            self._check_feasibility(self._pools[key], shape, "training")
        return self._pools[key].reference

    def list_matched_classes(self, shape: EpisodeShape) -> dict[str, list[str]]:
        """Return the classes that test episodes can sample, by value of `match_on`."""
        pool = self._pools["test"].samples
        column = self.test_dataset.table[self.match_on]
        return {
            str(column[pool.row[indices[0]]]): [
                self.test_dataset.class_names[label] for label in np.unique(pool.label[indices])
            ]
            for indices in find_usable_strata(pool, shape)
        }

    def _split_rows(self, rows: pd.DataFrame, ways: int) -> Split:
        return split_off_validation(
            self.train_dataset,
            rows,
            ways=ways,
            new_classes=not self.shares_classes,
            separate_patients=self.separate_patients,
        )

    def _cache_pool(
        self, dataset: Dataset, subset_rows: pd.DataFrame, pool: SamplePool, split_name: str
    ) -> _CachedPool:
        if not len(pool):
            raise InputError(
                f"the {split_name} split is empty. Add images, or change the dataset's split keys."
            )
        if not self.separate_patients:
            pool = pool.ignore_patient_ids()
        if dataset.normal is not None:
            pool = replace(pool, anchored=pool.label == dataset.normal)
        if self.match_on in dataset.table:
            pool = pool.stratify_by(dataset.table[self.match_on])
        row_indices = subset_rows.index.to_numpy(np.int64)
        rotation_count = QUARTER_TURNS if pool.turns.any() else 1
        subset_id = compute_digest(dataset.id, row_indices, rotation_count)
        subset = ImageSubset(subset_id, dataset.store, len(row_indices), rotation_count)
        reference = PoolReference(compute_digest(subset_id, pool.id), subset)
        ensure_cached(subset.rows, lambda path: np.save(path, row_indices))
        ensure_cached(reference.pool, pool.save)
        return _CachedPool(reference, pool, dataset)

    def _check_feasibility(self, pool: _CachedPool, shape: EpisodeShape, split_name: str) -> None:
        key = (pool.reference.id, shape)
        if key not in self._checked_shapes:
            validate_episode_shape(pool.samples, shape, pool.dataset.class_names, split_name)
            self._checked_shapes.add(key)


def _select_evaluation_rows(dataset: Dataset, rows: pd.DataFrame) -> pd.DataFrame:
    """Exclude augmented images unless the dataset sets `augment_test`."""
    return rows if dataset.reader.augment_test else rows[rows["original"] == rows.index]
