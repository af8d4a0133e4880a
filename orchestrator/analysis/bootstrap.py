"""Confidence intervals over patients, from a paired bootstrap of the stored predictions.

Rescoring a resample would require the model, so the bootstrap is linearized. Each patient's effect
on a score is computed once, as the change from omitting that patient from the query sets and the
support sets. A resample sums the effects of the patients that it contains. Seeds are resampled in
the same way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from data_prep.episodes.indices import EpisodeIndices
from data_prep.seeding import create_rng

RESAMPLE_COUNT = 2000
# Lower bound on the fraction of a class's observations that remains without one patient. An effect
# estimated from fewer observations would be dominated by noise.
MIN_REMAINING_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    deviations: np.ndarray
    """Each resample's value minus `value`. All estimates of one `Bootstrap` share resamples."""

    def compute_interval(self, level: float = 0.95) -> tuple[float, float]:
        low, high = self.value + np.quantile(self.deviations, [(1 - level) / 2, (1 + level) / 2])
        return float(low), float(high)

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.deviations - other.deviations)


class GroupTotals(NamedTuple):
    """The number of observations in each group, and the sum of their values."""

    counts: np.ndarray
    sums: np.ndarray

    def merge_groups(self, group_indices: np.ndarray) -> GroupTotals:
        return GroupTotals(
            np.bincount(group_indices, self.counts), np.bincount(group_indices, self.sums)
        )


class Bootstrap:
    """Resamples the test patients and the seeds of one experiment.

    Args:
        patients: (rows,) patient id of each dataset row.
        labels: (rows,) class label of each dataset row.
        test_patients: Sorted ids of the patients to resample.
        seeds: The seeds to resample.
    """

    def __init__(
        self,
        patients: np.ndarray,
        labels: np.ndarray,
        test_patients: Sequence[int],
        seeds: Sequence[int],
    ) -> None:
        self._labels = labels
        self._seed_indices = {seed: index for index, seed in enumerate(seeds)}
        self._patient_offsets = sample_count_offsets(len(test_patients))
        self._seed_offsets = sample_count_offsets(len(seeds))
        # A unit is a (patient, class) pair. Effects are computed within a class, and then summed
        # over the units of each patient.
        _, first_rows, self._row_units = np.unique(
            patients * (labels.max() + 1) + labels, return_index=True, return_inverse=True
        )
        self._unit_patients = np.searchsorted(test_patients, patients)[first_rows]
        self._unit_labels = labels[first_rows]

    def estimate_score(
        self,
        scores_by_seed: Mapping[int, float],
        episodes: EpisodeIndices,
        episode_scores: np.ndarray,
        influence_values: np.ndarray,
    ) -> Estimate:
        """Estimate the mean of `scores_by_seed`, resampling both patients and seeds.

        Args:
            episodes: The concatenated test episodes of all seeds.
            episode_scores: (episodes,) score of each episode.
            influence_values: (episodes, queries) influence of each query on its episode's score.
        """
        row_totals = self.sum_by_row(episodes.query, influence_values)
        class_weights = np.bincount(self._labels, row_totals.counts) / row_totals.counts.sum()
        effects = self._compute_query_effects(row_totals, class_weights)
        # The residual that an episode's queries do not explain is attributed to its support set.
        row_means = row_totals.sums / np.maximum(row_totals.counts, 1)
        residuals = episode_scores - row_means[episodes.query].mean(1)
        effects += self._compute_support_effects(episodes, residuals)

        mean = float(np.mean(list(scores_by_seed.values())))
        seed_count = len(scores_by_seed)
        denominator = max(seed_count * (seed_count - 1), 1) ** 0.5
        seed_effects = np.zeros(len(self._seed_indices), np.float32)
        for seed, seed_score in scores_by_seed.items():
            seed_effects[self._seed_indices[seed]] = (seed_score - mean) / denominator
        return Estimate(mean, self._resample_effects(effects) + self._seed_offsets @ seed_effects)

    def estimate_class_balanced_mean(self, row_totals: GroupTotals) -> Estimate:
        """Estimate the mean of the per-class mean query values, with the support sets fixed.

        The deviations are NaN if a class has only one patient.
        """
        class_totals = row_totals.merge_groups(self._labels)
        is_present = class_totals.counts > 0
        class_weights = is_present / is_present.sum()
        value = class_weights @ (class_totals.sums / np.maximum(class_totals.counts, 1))
        deviations = self._resample_effects(self._compute_query_effects(row_totals, class_weights))
        query_units = np.unique(self._row_units[row_totals.counts > 0])
        patient_counts = np.bincount(self._unit_labels[query_units])
        return Estimate(float(value), deviations * (np.nan if 1 in patient_counts else 1))

    def sum_by_row(self, query_rows: np.ndarray, values: np.ndarray) -> GroupTotals:
        """Return how often each dataset row is a query, and the sum of its `values`."""
        return _sum_by_group(query_rows.ravel(), values.ravel(), len(self._labels))

    def _compute_query_effects(
        self, row_totals: GroupTotals, class_weights: np.ndarray
    ) -> np.ndarray:
        return self._compute_leave_one_out_effects(
            row_totals.merge_groups(self._row_units),
            row_totals.merge_groups(self._labels),
            class_weights,
        )

    def _compute_support_effects(
        self, episodes: EpisodeIndices, residuals: np.ndarray
    ) -> np.ndarray:
        units = np.sort(self._row_units[episodes.support], axis=-1)
        is_first_occurrence = np.diff(units, axis=-1, prepend=-1) > 0
        unit_totals = _sum_by_group(
            units[is_first_occurrence],
            np.broadcast_to(residuals[:, None, None], units.shape)[is_first_occurrence],
            len(self._unit_labels),
        )
        class_totals = _sum_by_group(
            episodes.classes.ravel(),
            residuals.repeat(episodes.classes.shape[1]),
            self._labels.max() + 1,
        )
        class_weights = class_totals.counts / len(episodes)
        return self._compute_leave_one_out_effects(unit_totals, class_totals, class_weights)

    def _compute_leave_one_out_effects(
        self, unit_totals: GroupTotals, class_totals: GroupTotals, class_weights: np.ndarray
    ) -> np.ndarray:
        """Return the decrease of the class mean without each unit, times the class weight."""
        class_counts = np.maximum(class_totals.counts, 1)[self._unit_labels]
        expected_sums = unit_totals.counts * class_totals.sums[self._unit_labels] / class_counts
        excess = unit_totals.sums - expected_sums
        remaining_counts = np.maximum(
            class_counts - unit_totals.counts, MIN_REMAINING_FRACTION * class_counts
        )
        return np.asarray(class_weights[self._unit_labels] * excess / remaining_counts)

    def _resample_effects(self, unit_effects: np.ndarray) -> np.ndarray:
        count = self._patient_offsets.shape[1]
        patient_effects = np.bincount(self._unit_patients, unit_effects, count)[:count]
        return np.asarray(self._patient_offsets @ patient_effects.astype(np.float32))


def sample_count_offsets(item_count: int) -> np.ndarray:
    """Return (RESAMPLE_COUNT, item_count): each item's multiplicity in each resample, minus 1."""
    rng = create_rng("bootstrap", item_count)
    offsets = np.empty((RESAMPLE_COUNT, item_count), np.float32)
    for row in offsets:
        row[:] = np.bincount(rng.integers(item_count, size=item_count), minlength=item_count) - 1
    return offsets


def _sum_by_group(group_indices: np.ndarray, values: np.ndarray, group_count: int) -> GroupTotals:
    return GroupTotals(
        counts=np.bincount(group_indices, minlength=group_count),
        sums=np.bincount(group_indices, values, group_count),
    )
