"""The metrics of each task. Reporting also uses them, so this module must not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from statistics import harmonic_mean, mean
from typing import Literal

import numpy as np

from data_prep.episodes.indices import EpisodeIndices
from learners.metrics import classification
from learners.metrics.classification import InfluenceValues, Scores

Direction = Literal["higher", "lower"]


class Scorer(ABC):
    """Computes a task's metrics from the per-query outputs that a trial saves."""

    outputs_name: str
    """The name of the outputs array in `predictions.npz`."""
    main_metric: str
    """A mean over the queries for which higher is better. Tuning maximizes it."""

    @abstractmethod
    def get_metric_directions(self, *, is_ordinal: bool) -> dict[str, Direction]:
        """Return the name of each metric, and whether a higher or a lower value is better.

        Args:
            is_ordinal: Whether the class labels are ordered grades.
        """

    @abstractmethod
    def compute_scores(
        self, outputs: np.ndarray, episodes: EpisodeIndices, *, is_ordinal: bool
    ) -> Scores:
        """Compute all metrics, averaged over the episodes.

        Args:
            outputs: The result of `Task.reduce_outputs`, (episodes, queries, ...).
            episodes: The episodes that `outputs` belongs to.
            is_ordinal: Whether the class labels are ordered grades.
        """

    @abstractmethod
    def compute_influence_values(
        self, metric: str, outputs: np.ndarray, episodes: EpisodeIndices
    ) -> InfluenceValues:
        """Compute each episode's score and each query's influence on it.

        Args:
            metric: A key of `get_metric_directions`.
            outputs: The result of `Task.reduce_outputs`, (episodes, queries, ...).
            episodes: The episodes that `outputs` belongs to.
        """

    @property
    def class_metrics(self) -> list[str]:
        return list(self.get_metric_directions(is_ordinal=False))

    @property
    def novelty_metrics(self) -> list[str]:
        return [f"{self.main_metric}_{suffix}" for suffix in ("seen", "unseen", "harmonic")]

    def get_chance_level(self, metric: str, ways: int) -> float | None:
        """Return the expected score of random predictions, or None if it is undefined."""
        return None

    def compute_main_score(self, outputs: np.ndarray, episodes: EpisodeIndices) -> float:
        influence = self.compute_influence_values(self.main_metric, outputs, episodes)
        return float(influence.query_values.mean())

    def compute_novelty_scores(
        self, scores: Scores, novel_labels: Collection[int]
    ) -> dict[str, float]:
        """Score the training classes and the novel classes separately, if both are present."""
        by_label = {label: values[self.main_metric] for label, values in scores.per_class.items()}
        seen = [value for label, value in by_label.items() if label not in novel_labels]
        unseen = [value for label, value in by_label.items() if label in novel_labels]
        if not (seen and unseen):
            return {}
        means = [mean(seen), mean(unseen)]
        return dict(zip(self.novelty_metrics, [*means, harmonic_mean(means)], strict=True))


class ClassificationScorer(Scorer):
    outputs_name = "logits"
    main_metric = "recall"

    def get_metric_directions(self, *, is_ordinal: bool) -> dict[str, Direction]:
        return dict.fromkeys(classification.get_metric_names(is_ordinal=is_ordinal), "higher")

    @property
    def class_metrics(self) -> list[str]:
        return list(classification.PER_CLASS_METRICS)

    def compute_scores(
        self, outputs: np.ndarray, episodes: EpisodeIndices, *, is_ordinal: bool
    ) -> Scores:
        return classification.compute_scores(outputs, episodes, is_ordinal=is_ordinal)

    def compute_influence_values(
        self, metric: str, outputs: np.ndarray, episodes: EpisodeIndices
    ) -> InfluenceValues:
        return classification.compute_influence_values(metric, outputs, episodes)

    def get_chance_level(self, metric: str, ways: int) -> float:
        return {"auroc": 0.5, "kappa": 0.0}.get(metric, 1 / ways)


@dataclass(frozen=True)
class PerQueryScorer(Scorer):
    """For predictions that are too large to save: a trial saves each query's metrics instead."""

    directions: dict[str, Direction]
    """The metrics, in the order of the last dimension of the outputs."""

    outputs_name = "scores"
    main_metric = "dice"

    def get_metric_directions(self, *, is_ordinal: bool) -> dict[str, Direction]:
        return self.directions

    def compute_scores(
        self, outputs: np.ndarray, episodes: EpisodeIndices, *, is_ordinal: bool
    ) -> Scores:
        labels = episodes.classes[:, 0]
        per_class = {
            int(label): self._average_metrics(outputs[labels == label])
            for label in np.unique(labels)
        }
        return Scores(self._average_metrics(outputs), per_class)

    def compute_influence_values(
        self, metric: str, outputs: np.ndarray, episodes: EpisodeIndices
    ) -> InfluenceValues:
        query_values = outputs[..., list(self.directions).index(metric)].astype(np.float64)
        return InfluenceValues(query_values.mean(1), query_values)

    def _average_metrics(self, outputs: np.ndarray) -> dict[str, float]:
        return dict(zip(self.directions, outputs.mean((0, 1), float).tolist(), strict=True))


SCORERS: dict[str, Scorer] = {
    "classification": ClassificationScorer(),
    "segmentation": PerQueryScorer({"dice": "higher", "iou": "higher"}),
    "registration": PerQueryScorer(
        {"dice": "higher", "folding": "lower", "landmark_error": "lower", "tre": "lower"}
    ),
    "atlas_registration": PerQueryScorer(
        {"dice": "higher", "folding": "lower", "centroid_error": "lower"}
    ),
}
