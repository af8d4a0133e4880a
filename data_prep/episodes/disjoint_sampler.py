"""Samples support and query sets that have no patient in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from data_prep.episodes.indices import EpisodeShape, sample_shuffled_epochs
from data_prep.episodes.pool import SamplePool

MAX_REJECTION_ROUNDS = 400
CANDIDATES_PER_QUERY = 3


class InfeasibleEpisodeError(Exception):
    """No partition of the patients gives the classes `labels` their support and query sets."""

    def __init__(self, labels: Sequence[int]) -> None:
        super().__init__(f"classes {list(labels)} have too few patients for one episode")
        self.labels = labels


class EpisodeSamples(NamedTuple):
    """Indices into the pool, with one leading axis for the episodes if there are several."""

    support: np.ndarray
    """(..., ways, shots)"""
    query: np.ndarray
    """(..., ways, queries)"""


@dataclass(frozen=True)
class _SamplesByClass:
    """Indices into the pool, sorted by class, with the start and the count of each class."""

    samples: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_sorted(cls, pool: SamplePool, samples: np.ndarray) -> "_SamplesByClass":
        starts = np.searchsorted(pool.label[samples], pool.classes)
        return cls(samples, starts, np.diff(starts, append=len(samples)))

    def get_samples(self, class_index: int) -> np.ndarray:
        start = self.starts[class_index]
        return self.samples[start : start + self.counts[class_index]]


class _PatientGroups(NamedTuple):
    """The support candidates, in one group per class and patient."""

    samples: np.ndarray
    """Indices into the pool, sorted by class and then by patient."""
    offsets: np.ndarray
    """Group `i` is `samples[offsets[i] : offsets[i + 1]]`."""
    first_samples: _SamplesByClass
    """The first sample of each group."""


class DisjointEpisodeSampler:
    """Vectorized rejection sampling of episodes, with an integer program as the fallback.

    A class index is an index into `pool.classes`.
    """

    def __init__(self, pool: SamplePool, shape: EpisodeShape, rng: np.random.Generator) -> None:
        self.pool = pool
        self.shape = shape
        self.rng = rng
        samples = np.lexsort((~pool.queryable, pool.label))
        support = samples if pool.supporting is None else samples[pool.supporting[samples]]
        self.support_candidates = _SamplesByClass.from_sorted(pool, support)
        self.query_candidates = _SamplesByClass.from_sorted(pool, samples[pool.queryable[samples]])
        self._one_shot_per_patient = shape.shots_in == "patients"
        # (1 or 2, sample_count): only SMOTE samples have a second patient.
        self._patients = pool.patients.T[: 2 if pool.step.any() else 1].astype(np.int32)

    def sample_classes(self, episode_count: int) -> np.ndarray:
        """Return class indices of shape (episode_count, ways), each row in random order."""
        class_count = len(self.pool.classes)
        normal_index = self.pool.normal_class_index
        ways = self.shape.ways
        if ways == 1:  # Even a few episodes must cover all structures evenly.
            indices = sample_shuffled_epochs(class_count, episode_count, self.rng)[:, None]
        elif normal_index is None:
            indices = self._sample_distinct(np.full(episode_count, class_count), ways)
        else:
            others = self._sample_distinct(np.full(episode_count, class_count - 1), ways - 1)
            indices = np.column_stack(
                [np.full(episode_count, normal_index), others + (others >= normal_index)]
            )
        return self.rng.permuted(indices, axis=1)

    def has_enough_samples(self, class_index: int) -> bool:
        """Return whether the class has enough samples for an episode, ignoring patients."""
        support_count = self.support_candidates.counts[class_index]
        query_count = self.query_candidates.counts[class_index]
        if self.pool.supporting is None:
            support_count -= self.shape.queries
        return bool(support_count >= self.shape.shots and query_count >= self.shape.queries)

    def is_class_feasible(self, class_index: int) -> bool:
        """Return whether the class alone has patient-disjoint support and query sets."""
        if not self.has_enough_samples(class_index):
            return False
        try:
            self.fill_episodes(np.array([[class_index]]))
        except InfeasibleEpisodeError:
            return False
        return True

    def fill_episodes(self, class_indices: np.ndarray) -> EpisodeSamples:
        """Sample the support and query sets for `class_indices` of shape (episodes, ways)."""
        support = np.empty((*class_indices.shape, self.shape.shots), np.int64)
        query = np.empty((*class_indices.shape, self.shape.queries), np.int64)
        pending = np.arange(len(class_indices))
        for _ in range(MAX_REJECTION_ROUNDS):
            pending_classes = class_indices[pending]
            support[pending] = self._sample_support(pending_classes)
            query[pending], is_accepted = self._sample_queries(pending_classes, support[pending])
            pending = pending[~is_accepted]
            if not pending.size:
                break
        for episode in pending:
            support[episode], query[episode] = self._solve_episode(class_indices[episode])
        return EpisodeSamples(support, query)

    def _sample_support(self, class_indices: np.ndarray) -> np.ndarray:
        if not self._one_shot_per_patient:
            candidates = self.support_candidates
            indices = self._sample_within_classes(candidates, class_indices, self.shape.shots)
            return np.asarray(candidates.samples[indices])
        samples, offsets, first_samples = self._patient_groups
        if (has_too_few := first_samples.counts[class_indices] < self.shape.shots).any():
            raise InfeasibleEpisodeError([self.pool.classes[class_indices[has_too_few][0]]])
        groups = self._sample_within_classes(first_samples, class_indices, self.shape.shots)
        return np.asarray(samples[self.rng.integers(offsets[groups], offsets[groups + 1])])

    @cached_property
    def _patient_groups(self) -> _PatientGroups:
        keys = np.stack([self._patients[0], self.pool.label])
        samples = self.support_candidates.samples
        samples = samples[np.lexsort(keys[:, samples])]
        starts = np.flatnonzero(np.diff(keys[:, samples], prepend=-1).any(0))
        return _PatientGroups(
            samples=samples,
            offsets=np.append(starts, len(samples)),
            first_samples=_SamplesByClass.from_sorted(self.pool, samples[starts]),
        )

    def _sample_within_classes(
        self, candidates: _SamplesByClass, class_indices: np.ndarray, count: int
    ) -> np.ndarray:
        """Return `count` distinct indices into `candidates.samples` for each class index."""
        offsets = self._sample_distinct(candidates.counts[class_indices], count)
        return np.asarray(candidates.starts[class_indices, None] + offsets)

    def _sample_distinct(self, sizes: np.ndarray, count: int) -> np.ndarray:
        """Sample `count` distinct integers below each of `sizes` with Floyd's algorithm.

        The shape is (*sizes.shape, count). Negative values pad the sizes below `count`.
        """
        sampled = np.empty((count, *sizes.shape), np.int32)
        for index in range(count):
            maximum = sizes - count + index
            proposal = (self.rng.random(sizes.shape) * (maximum + 1)).astype(np.int32)
            use_maximum = (maximum < 0) | (sampled[:index] == proposal).any(0)
            sampled[index] = np.where(use_maximum, maximum, proposal)
        return np.moveaxis(sampled, 0, -1)

    def _sample_queries(
        self, class_indices: np.ndarray, support: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sample queries from a few proposals per class, rejecting the support set's patients.

        Returns:
            The queries (episodes, ways, queries), and whether each episode has enough of them.
        """
        required_count = self.shape.queries
        candidates = self.query_candidates
        class_sizes = candidates.counts[class_indices]
        offsets = self._sample_distinct(class_sizes, CANDIDATES_PER_QUERY * required_count)
        proposals = candidates.samples[candidates.starts[class_indices, None] + offsets.clip(0)]
        # The episode axis is moved last, so that each comparison runs over contiguous memory.
        support_patients = self._patients[:, support].transpose(0, 2, 3, 1)
        support_patients = support_patients.reshape(-1, len(class_indices))
        proposal_patients = np.ascontiguousarray(self._patients[:, proposals].transpose(0, 2, 3, 1))
        has_conflict = np.zeros(proposal_patients.shape, bool)
        for patients in support_patients:
            has_conflict |= proposal_patients == patients
        is_rejected = np.transpose(has_conflict.any(0), (2, 0, 1)) | (offsets < 0)
        order = (self.rng.random(is_rejected.shape) + is_rejected).argsort(-1)[..., :required_count]
        query = np.take_along_axis(proposals, order, -1)

        # Search the whole class where the proposals were too few but did not exhaust it.
        has_enough = (~is_rejected).sum(-1) >= required_count
        is_exhausted = ~has_enough & (class_sizes <= offsets.shape[-1])
        for episode, way in np.argwhere(~has_enough & ~is_exhausted.any(1, keepdims=True)):
            samples = candidates.get_samples(class_indices[episode, way])
            in_support = np.isin(self._patients[:, samples], support_patients[:, episode]).any(0)
            eligible = samples[~in_support]
            if len(eligible) >= required_count:
                query[episode, way] = self.rng.choice(eligible, required_count, replace=False)
                has_enough[episode, way] = True
        return query, has_enough.all(1)

    def _solve_episode(self, class_indices: np.ndarray) -> EpisodeSamples:
        """Sample one episode from a feasible partition of its patients."""
        if (support_patients := self._partition_patients(class_indices)) is None:
            infeasible_indices = [
                index
                for index in class_indices
                if self._partition_patients(np.array([index])) is None
            ]
            labels = self.pool.classes[infeasible_indices or class_indices]
            raise InfeasibleEpisodeError(labels.tolist())

        def sample_support(class_index: int) -> np.ndarray:
            samples = self.support_candidates.get_samples(class_index)
            samples = samples[np.isin(self._patients[:, samples], support_patients).all(0)]
            if self._one_shot_per_patient:
                samples = self.rng.permutation(samples)
                samples = samples[np.unique(self._patients[0, samples], return_index=True)[1]]
            return self.rng.choice(samples, self.shape.shots, replace=False)

        def sample_query(class_index: int) -> np.ndarray:
            samples = self.query_candidates.get_samples(class_index)
            samples = samples[~np.isin(self._patients[:, samples], support_patients).any(0)]
            return self.rng.choice(samples, self.shape.queries, replace=False)

        return EpisodeSamples(
            support=np.stack([sample_support(index) for index in class_indices]),
            query=np.stack([sample_query(index) for index in class_indices]),
        )

    def _partition_patients(self, class_indices: np.ndarray) -> np.ndarray | None:
        """Return patients for the support set that leave enough queries, or None if infeasible."""
        # Deferred, because it is slow to import and rarely needed.
        from scipy.optimize import Bounds, LinearConstraint, milp

        support = [self.support_candidates.get_samples(index) for index in class_indices]
        query = [self.query_candidates.get_samples(index) for index in class_indices]
        patients = np.unique(self._patients[:, np.concatenate(support + query)])

        def count_per_patient(samples: np.ndarray) -> np.ndarray:
            sample_patients = self._patients[:, samples]
            # Counting the SMOTE samples of two patients would make the constraints quadratic.
            has_one_patient = sample_patients[0] == sample_patients[-1]
            indices = np.searchsorted(patients, sample_patients[0, has_one_patient])
            return np.bincount(indices, minlength=len(patients))

        support_counts = np.stack([count_per_patient(samples) for samples in support])
        query_counts = np.stack([count_per_patient(samples) for samples in query])
        if self._one_shot_per_patient:
            support_counts = support_counts.clip(max=1)
        solution = milp(
            self.rng.standard_normal(len(patients)),
            constraints=[
                LinearConstraint(support_counts, lb=self.shape.shots),
                LinearConstraint(query_counts, ub=query_counts.sum(1) - self.shape.queries),
            ],
            integrality=1,
            bounds=Bounds(0, 1),
        )
        return patients[solution.x > 0.5] if solution.success else None
