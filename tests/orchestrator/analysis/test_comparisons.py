import numpy as np
import pytest
from scipy import stats

from orchestrator.analysis.comparisons import compare_cells
from orchestrator.analysis.experiment import ExperimentAnalysis
from orchestrator.analysis.ranking import rank_comparable_cells
from orchestrator.analysis.results import CellResults
from orchestrator.reporting.tables.data import build_summary_rows
from orchestrator.reporting.tables.paper import build_score_table
from orchestrator.tracking.records import CellRecord, ExperimentRecord
from orchestrator.tracking.run_store import StoredRun


def build_stored_run(recall):
    if recall is None:
        return StoredRun("", "", "FAILED", {}, {})
    metrics = {"recall": recall, "recall/c": recall}
    return StoredRun("", "", "FINISHED", metrics, {"test_episodes_hash": "h"})


def build_cell_results(recalls, **coordinates):
    """Build one run per seed. A recall of None gives a failed run."""
    runs = {seed: build_stored_run(recall) for seed, recall in enumerate(recalls)}
    record = CellRecord(
        coordinates=coordinates,
        marks={},
        stages={"family": "metric"},
        trials=dict.fromkeys(runs),
        tuned=None,
    )
    return CellResults(record, runs)


def build_analysis(*cells):
    record = ExperimentRecord(
        task="classification",
        novel=[],
        dataset_table="",
        axes=list(cells[0].record.coordinates),
        metrics={"recall": "higher"},
        class_metrics=["recall"],
        classes={"c": "c"},
        notes=[],
        cells=[],
    )
    return ExperimentAnalysis("e", record, list(cells), {})


def build_comparison_rows(analysis):
    return [comparison.row for comparison in compare_cells(analysis)]


def test_rule_5_failed_trial_is_reported_and_remaining_trials_are_paired_by_seed():
    analysis = build_analysis(
        build_cell_results([0.9, None, 0.3], shots=1), build_cell_results([0.8, 0.7, 0.2], shots=5)
    )
    summary = next(build_summary_rows(analysis))
    assert (summary["n"], summary["failed"], summary["recall_mean"]) == (2, 1, 0.6)
    assert "(1 failed)" in build_score_table(analysis).rows[0][0]
    (row,) = build_comparison_rows(analysis)
    assert (row["a"], row["b"], row["n"], row["p_greater"]) == (1, 5, 2, 0.25)


def test_rule_5_holm_families_fix_other_axes_and_treat_ignored_axis_as_wildcard():
    rng = np.random.default_rng(0)
    variants = [("maml", None), ("ta_ml", None), ("da_ml", 1), ("da_ml", 3)]
    cells = [
        build_cell_results(rng.random(6) + 2 * rank, learner=learner, omega=omega, shots=shots)
        for rank, (learner, omega) in enumerate(variants)
        for shots in (1, 5)
    ]
    rows = build_comparison_rows(build_analysis(*cells))
    keys = ("axis", "a", "b", "learner", "omega", "family_size")
    assert [tuple(row[key] for key in keys) for row in rows if row["shots"] != 5] == [
        ("learner", "maml", "ta_ml", None, None, 3),
        ("learner", "maml", "da_ml", None, 1, 3),
        ("learner", "ta_ml", "da_ml", None, 1, 3),
        ("learner", "maml", "da_ml", None, 3, 3),
        ("learner", "ta_ml", "da_ml", None, 3, 3),
        ("omega", 1, 3, "da_ml", None, 1),
        *(("shots", 1, 5, *variant, 1) for variant in variants),
    ]
    assert rows[0]["p_holm"] == 3 * rows[0]["p_two_sided"] == 3 / 32


def test_compare_cells_pairs_learners_that_ignore_each_others_axes():
    cells = [
        build_cell_results([0.5], learner="protonet", distance=distance, omega=None)
        for distance in "ec"
    ]
    cells += [
        build_cell_results([0.6], learner="da_ml", distance=None, omega=omega) for omega in (1, 3)
    ]
    rows = build_comparison_rows(build_analysis(*cells))
    pairs = [(row["distance"], row["omega"]) for row in rows if row["axis"] == "learner"]
    assert sorted(pairs) == [("c", 1), ("c", 3), ("e", 1), ("e", 3)]


def test_std_is_nan_and_p_values_match_scipy_with_single_seed():
    analysis = build_analysis(
        build_cell_results([0.9], shots=1), build_cell_results([0.2], shots=5)
    )
    assert np.isnan(next(build_summary_rows(analysis))["recall_std"])
    (row,) = build_comparison_rows(analysis)
    expected = [
        stats.wilcoxon([0.7], alternative=alternative).pvalue
        for alternative in ("greater", "two-sided")
    ]
    assert [row["p_greater"], row["p_two_sided"]] == expected


def test_comparison_and_ranking_are_reversed_when_lower_is_better():
    analysis = build_analysis(
        build_cell_results([0.1] * 10, learner="a"),
        build_cell_results(np.linspace(0.2, 0.3, 10), learner="b"),
    )
    analysis.record.metrics["recall"] = "lower"
    (row,) = build_comparison_rows(analysis)
    assert (row["p_greater"], row["mean_difference"]) == (1 / 1024, pytest.approx(-0.15))
    assert rank_comparable_cells(analysis, analysis.cells[1]) == analysis.cells
