"""Operating points and calibration of disease versus normal, over pooled episodes."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from data_prep.episodes.indices import EpisodeIndices
from learners.metrics.classification import compute_log_odds
from orchestrator.tracking.records import OperatingPoint

BIN_COUNT = 10


class CalibrationCurve(NamedTuple):
    mean_probability: np.ndarray
    positive_fraction: np.ndarray
    sample_fraction: np.ndarray


def compute_one_vs_rest_scores(logits: np.ndarray) -> np.ndarray:
    """Convert (episodes, queries, ways) logits to (episodes, ways, queries) log-odds."""
    return np.stack([compute_log_odds(logits, way) for way in range(logits.shape[-1])], axis=1)


def compute_disease_log_odds(
    episodes: EpisodeIndices, logits: np.ndarray, normal_label: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's log-odds of any disease, and whether the query is positive."""
    normal_ways = (episodes.classes == normal_label).argmax(1)
    normal_log_odds = compute_one_vs_rest_scores(logits)[np.arange(len(normal_ways)), normal_ways]
    is_positive = episodes.answers != normal_ways[:, None]
    return -normal_log_odds.ravel(), is_positive.ravel()


def compute_clinical_scores(
    disease_log_odds: np.ndarray, is_positive: np.ndarray, operating_point: OperatingPoint
) -> dict[str, float]:
    positives = disease_log_odds[is_positive]
    negatives = disease_log_odds[~is_positive]
    # The lowest threshold that reaches the target specificity. Ties can only raise the specificity.
    threshold = np.quantile(negatives, operating_point.specificity, method="inverted_cdf")
    sensitivity = np.mean(positives > threshold)
    specificity = np.mean(negatives <= threshold)
    metrics = {
        "sensitivity": np.mean(positives > 0),
        "specificity": np.mean(negatives <= 0),
        "sensitivity_at_specificity": sensitivity,
    }
    if prevalence := operating_point.prevalence:
        true_positives = prevalence * sensitivity
        false_negatives = prevalence * (1 - sensitivity)
        true_negatives = (1 - prevalence) * specificity
        false_positives = (1 - prevalence) * (1 - specificity)
        predicted_positives = true_positives + false_positives
        metrics["ppv"] = true_positives / predicted_positives if true_positives else 0
        metrics["npv"] = true_negatives / (true_negatives + false_negatives)
    curve = compute_calibration_curve(disease_log_odds, is_positive)
    bin_errors = abs(curve.mean_probability - curve.positive_fraction)
    metrics["brier"] = np.mean(np.square(expit(disease_log_odds) - is_positive))
    metrics["calibration_error"] = curve.sample_fraction @ bin_errors
    return {name: float(value) for name, value in metrics.items()}


def compute_calibration_curve(
    disease_log_odds: np.ndarray, is_positive: np.ndarray
) -> CalibrationCurve:
    """Bin the probabilities into `BIN_COUNT` equal-width bins and omit the empty bins."""
    probabilities = expit(disease_log_odds)
    bin_indices = np.minimum(probabilities * BIN_COUNT, BIN_COUNT - 1).astype(int)
    counts = np.bincount(bin_indices)
    nonempty = counts > 0
    return CalibrationCurve(
        mean_probability=np.bincount(bin_indices, probabilities)[nonempty] / counts[nonempty],
        positive_fraction=np.bincount(bin_indices, is_positive)[nonempty] / counts[nonempty],
        sample_fraction=counts[nonempty] / len(bin_indices),
    )
