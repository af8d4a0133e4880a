"""Summary statistics over seeds, and exact paired tests."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

TIE_DECIMALS = 12  # Scores are ratios of counts, so any smaller discrepancy is rounding error.


@dataclass(frozen=True)
class SampleSummary:
    """Undefined statistics are NaN."""

    mean: float
    std: float
    ci_low: float
    ci_high: float


class WilcoxonPValues(NamedTuple):
    greater: float
    two_sided: float


def summarize_sample(values: list[float]) -> SampleSummary:
    """Return the mean, the sample standard deviation and Student's 95% confidence interval."""
    count = len(values)
    mean = float(np.mean(values)) if count else np.nan
    if count < 2:
        return SampleSummary(mean, np.nan, np.nan, np.nan)
    std = float(np.std(values, ddof=1))
    margin = float(stdtrit(count - 1, 0.975)) * std / count**0.5
    return SampleSummary(mean, std, mean - margin, mean + margin)


def compute_wilcoxon_p_values(differences: np.ndarray) -> WilcoxonPValues:
    """Run the exact signed-rank test. Zeros are dropped, and ties get their mean rank.

    With ties, SciPy is exact only if it enumerates every permutation, which is too slow for
    thousands of tests.
    """
    differences = differences.round(TIE_DECIMALS)
    differences = differences[differences != 0]
    magnitudes = np.abs(differences)
    ordered = np.sort(magnitudes)
    # Doubling makes the mean ranks of ties integers.
    doubled_ranks = (
        ordered.searchsorted(magnitudes, "left") + ordered.searchsorted(magnitudes, "right") + 1
    )
    probabilities = _compute_rank_sum_distribution(tuple(sorted(doubled_ranks.tolist())))
    statistic = doubled_ranks[differences > 0].sum()
    p_greater = float(probabilities[statistic:].sum())
    p_less = float(probabilities[: statistic + 1].sum())
    return WilcoxonPValues(min(p_greater, 1.0), min(2 * min(p_greater, p_less), 1.0))


def apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    order = p_values.argsort()
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)


@lru_cache(maxsize=256)
def _compute_rank_sum_distribution(ranks: tuple[int, ...]) -> np.ndarray:
    """Return the probability of each sum of positive ranks under the null hypothesis."""
    probabilities = np.zeros(sum(ranks) + 1)
    probabilities[0] = 1
    for rank in ranks:
        probabilities[rank:] += probabilities[:-rank].copy()
        probabilities /= 2
    return probabilities
