import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from orchestrator.analysis.statistics import (
    apply_holm_correction,
    compute_wilcoxon_p_values,
    summarize_sample,
)


@given(
    st.lists(st.integers(-3, 3), min_size=2, max_size=7).filter(
        lambda values: np.count_nonzero(values) > 1
    )
)
def test_rule_5_wilcoxon_is_exact_with_ties_and_zeros(differences):
    nonzero = [difference for difference in differences if difference]
    expected = [
        stats.wilcoxon(nonzero, alternative=alternative, method=stats.PermutationMethod()).pvalue
        for alternative in ("greater", "two-sided")
    ]
    # Adding and subtracting an offset introduces rounding errors, which must not break the ties.
    offsets = np.linspace(0.3, 0.7, len(differences))
    perturbed = (offsets + np.array(differences) / 100) - offsets
    assert compute_wilcoxon_p_values(perturbed) == pytest.approx(expected)


def test_rule_5_wilcoxon_is_exact_when_differences_are_all_positive_or_all_zero():
    assert compute_wilcoxon_p_values(np.arange(1, 11) / 100) == (1 / 1024, 2 / 1024)
    assert compute_wilcoxon_p_values(np.zeros(10)) == (1, 1)


@settings(max_examples=8)  # statsmodels runs a full garbage collection in each call.
@given(st.lists(st.sampled_from([0.001, 0.01, 0.02, 0.3, 1.0]), min_size=1, max_size=4))
def test_rule_5_holm_correction_matches_statsmodels(p_values):
    expected = multipletests(p_values, method="holm")[1]
    assert apply_holm_correction(np.array(p_values)) == pytest.approx(expected)


def test_rule_5_summary_over_seeds_matches_scipy():
    values = [0.5, 0.6, 0.9]
    summary = summarize_sample(values)
    assert summary.std == pytest.approx(stats.tstd(values))
    assert (summary.ci_low, summary.ci_high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert np.isnan(summarize_sample([0.5]).std)
