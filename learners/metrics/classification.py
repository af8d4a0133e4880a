"""Classification metrics, computed in each episode and then averaged."""

from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from data_prep.episodes.indices import EpisodeIndices

PER_CLASS_METRICS = ("recall", "precision", "f1", "auroc")


@dataclass(frozen=True)
class Scores:
    overall: dict[str, float]
    per_class: dict[int, dict[str, float]]
    """By class label, averaged over the episodes that contain the class."""


class InfluenceValues(NamedTuple):
    """A first-order expansion of a metric in its queries.

    Replacing a query with another of its class changes the episode's score by the difference of
    their `query_values`, divided by the number of queries.
    """

    episode_scores: np.ndarray
    """(episodes,)"""
    query_values: np.ndarray
    """(episodes, queries)"""


class _DelongPlacements(NamedTuple):
    auroc: np.ndarray
    """(episodes, ways): each way against the rest."""
    query_values: np.ndarray
    """(episodes, queries)"""


def get_metric_names(*, is_ordinal: bool) -> list[str]:
    return [*PER_CLASS_METRICS, "accuracy", "f1_of_means", *(["kappa"] if is_ordinal else [])]


def compute_scores(logits: np.ndarray, episodes: EpisodeIndices, *, is_ordinal: bool) -> Scores:
    """Score (episodes, queries, ways) logits. An undefined precision or F1 is 0."""
    confusion = _compute_confusion_matrices(logits, episodes)
    per_way = _compute_per_way_metrics(confusion)
    per_way["auroc"] = _compute_delong_placements(logits, episodes.answers).auroc
    per_episode = {
        name: per_way[name].mean(1)
        if name in per_way
        else _compute_episode_scores(name, confusion, episodes)
        for name in get_metric_names(is_ordinal=is_ordinal)
    }
    labels, label_indices, episode_counts = np.unique(
        episodes.classes, return_inverse=True, return_counts=True
    )
    class_means = {
        name: np.bincount(label_indices.ravel(), per_way[name].ravel()) / episode_counts
        for name in PER_CLASS_METRICS
    }
    return Scores(
        overall={name: float(values.mean()) for name, values in per_episode.items()},
        per_class={
            int(label): {name: float(class_means[name][index]) for name in PER_CLASS_METRICS}
            for index, label in enumerate(labels)
        },
    )


def compute_influence_values(
    metric: str, logits: np.ndarray, episodes: EpisodeIndices
) -> InfluenceValues:
    predicted = logits.argmax(-1)
    query_labels = episodes.answers
    if metric in ("recall", "accuracy"):
        is_correct = predicted == query_labels
        return InfluenceValues(is_correct.mean(1), is_correct.astype(np.float64))
    if metric == "auroc":
        placements = _compute_delong_placements(logits, query_labels)
        return InfluenceValues(placements.auroc.mean(1), placements.query_values)
    confusion = _compute_confusion_matrices(logits, episodes)
    episode_scores = _compute_episode_scores(metric, confusion, episodes)
    error_effects = np.zeros(confusion.shape)  # The score change due to one error of each type.
    for true_way, predicted_way in permutations(range(confusion.shape[1]), 2):
        has_error = confusion[:, true_way, predicted_way] > 0
        corrected = confusion.copy()
        corrected[:, true_way, predicted_way] -= has_error
        corrected[:, true_way, true_way] += has_error
        corrected_scores = _compute_episode_scores(metric, corrected, episodes)
        error_effects[:, true_way, predicted_way] = episode_scores - corrected_scores
    episode_count, query_count = query_labels.shape
    query_effects = error_effects[np.arange(episode_count)[:, None], query_labels, predicted]
    return InfluenceValues(episode_scores, query_count * query_effects)


def compute_log_odds(logits: np.ndarray, way: int) -> np.ndarray:
    """Return the log odds of `way` against the rest. Probabilities would round to 1 and tie."""
    logits = logits.astype(np.float64)
    return np.asarray(logits[..., way] - np.logaddexp.reduce(np.delete(logits, way, -1), axis=-1))


def _compute_confusion_matrices(logits: np.ndarray, episodes: EpisodeIndices) -> np.ndarray:
    """Return counts of shape (episodes, true way, predicted way)."""
    episode_count, ways = episodes.classes.shape
    row_indices = np.arange(episode_count)[:, None] * ways + episodes.answers
    flat_indices = row_indices * ways + logits.argmax(-1)
    counts = np.bincount(flat_indices.ravel(), minlength=episode_count * ways**2)
    return counts.reshape(episode_count, ways, ways)


def _compute_per_way_metrics(confusion: np.ndarray) -> dict[str, np.ndarray]:
    true_positives = confusion.diagonal(axis1=1, axis2=2)
    true_counts = confusion.sum(2)
    predicted_counts = confusion.sum(1)
    return {
        "recall": true_positives / true_counts,
        "precision": _divide_or_zero(true_positives, predicted_counts),
        "f1": _divide_or_zero(2 * true_positives, true_counts + predicted_counts),
    }


def _compute_episode_scores(
    metric: str, confusion: np.ndarray, episodes: EpisodeIndices
) -> np.ndarray:
    if metric == "kappa":
        return _compute_quadratic_kappa(confusion, episodes.classes.astype(np.int64))
    if metric == "accuracy":
        return np.asarray(confusion.trace(axis1=1, axis2=2) / confusion.sum((1, 2)))
    means = {name: values.mean(1) for name, values in _compute_per_way_metrics(confusion).items()}
    if metric in means:
        return np.asarray(means[metric])
    recall = means["recall"]
    precision = means["precision"]
    return _divide_or_zero(2 * precision * recall, precision + recall)


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    zeros = np.zeros(denominator.shape)
    return np.asarray(np.divide(numerator, denominator, out=zeros, where=denominator > 0))


def _compute_delong_placements(logits: np.ndarray, query_labels: np.ndarray) -> _DelongPlacements:
    episode_count, query_count, ways = logits.shape
    aurocs = []
    query_values = np.zeros(query_labels.shape)
    for way in range(ways):
        odds = compute_log_odds(logits, way)
        is_positive = query_labels == way
        positives = odds[is_positive].reshape(episode_count, -1, 1)
        negatives = odds[~is_positive].reshape(episode_count, 1, -1)
        # A concordant pair counts 2 and a tie 1, so that the sums are integers.
        concordance = (positives > negatives).view(np.uint8)
        concordance += (positives >= negatives).view(np.uint8)
        pair_weight = 1 / (2 * positives.shape[1] * negatives.shape[2])
        positive_sums = np.einsum("epn->ep", concordance, dtype=np.int32)
        negative_sums = np.einsum("epn->en", concordance, dtype=np.int32)
        aurocs.append(positive_sums.sum(1) * pair_weight)
        scale = pair_weight * query_count / ways
        query_values[is_positive] += positive_sums.ravel() * scale
        query_values[~is_positive] += negative_sums.ravel() * scale
    return _DelongPlacements(np.stack(aurocs, axis=1), query_values)


def _compute_quadratic_kappa(confusion: np.ndarray, grades: np.ndarray) -> np.ndarray:
    weights = (grades[:, :, None] - grades[:, None]) ** 2
    marginal_products = confusion.sum(2, keepdims=True) * confusion.sum(1, keepdims=True)
    expected_disagreement = (weights * marginal_products).sum((1, 2)) / confusion.sum((1, 2))
    return np.asarray(1 - (weights * confusion).sum((1, 2)) / expected_disagreement)
