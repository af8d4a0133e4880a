"""Warnings and risk-of-bias items that qualify an experiment's scores."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.analysis.cell_estimates import BaselineEstimate, EstimatesByCell
from orchestrator.analysis.experiment import ExperimentAnalysis
from orchestrator.analysis.formatting import format_percent
from orchestrator.analysis.results import ExperimentResults
from orchestrator.tracking.records import BiasDomain

SIGNIFICANCE_LEVEL = 0.05
# Stricter than 95%, because every metadata column is tested at every number of shots.
SHORTCUT_CONFIDENCE_LEVEL = 0.998


class _ShortcutCandidate(NamedTuple):
    baseline: BaselineEstimate
    shots: int
    chance_level: float

    @property
    def exceeds_chance(self) -> bool:
        low, _ = self.baseline.recall.compute_interval(SHORTCUT_CONFIDENCE_LEVEL)
        return low > self.chance_level


def collect_warnings(analysis: ExperimentAnalysis) -> list[str]:
    return [
        *_check_shortcuts(analysis.estimates),
        *_check_baseline_margins(analysis.estimates),
        *_check_patient_leakage(analysis.estimates),
        *analysis.record.notes,
        *_check_completeness(analysis),
        *_check_search_bounds(analysis),
    ]


def collect_bias_items(analysis: ExperimentAnalysis) -> dict[BiasDomain, list[str]]:
    """Group the stored and the measured items by the four PROBAST domains."""
    measured_items: dict[BiasDomain, list[str]] = {
        "participants": _assess_participants(analysis.estimates),
        "predictors": _assess_predictors(analysis.estimates),
        "outcome": [],
        "analysis": [
            _describe_prespecification(analysis),
            *_check_completeness(analysis),
            *_check_search_bounds(analysis),
        ],
    }
    return {
        domain: [*analysis.record.facts.get(domain, []), *items]
        for domain, items in measured_items.items()
    }


def _assess_participants(estimates: EstimatesByCell) -> list[str]:
    if not estimates:
        return []
    return list(_check_patient_leakage(estimates)) or [
        "No stored episode has a patient in both its support set and its query set."
    ]


def _assess_predictors(estimates: EstimatesByCell) -> list[str]:
    if not estimates:
        return []
    if not any(cell_estimates.best_baseline for cell_estimates in estimates.values()):
        return ["No metadata baseline is available for comparison with the methods."]
    return [*_check_shortcuts(estimates), *_check_baseline_margins(estimates)] or [
        "Every cell outperforms the metadata baselines."
    ]


def _check_shortcuts(estimates: EstimatesByCell) -> Iterator[str]:
    # Cells with the same episodes share their baseline objects, so each object is tested once.
    candidates = {
        id(baseline): _ShortcutCandidate(
            baseline, cell.shots, 1 / cell_estimates.episode_statistics.ways
        )
        for cell, cell_estimates in estimates.items()
        for baseline in cell_estimates.episode_statistics.baselines
    }
    shortcuts = sorted(
        (candidate for candidate in candidates.values() if candidate.exceeds_chance),
        key=lambda shortcut: shortcut.baseline.recall.value,
    )
    strongest_by_name = {shortcut.baseline.name: shortcut for shortcut in shortcuts}
    if strongest_by_name:
        recalls = "; ".join(
            f"{name} {format_percent(shortcut.baseline.recall.value)}% ({shortcut.shots}-shot)"
            for name, shortcut in strongest_by_name.items()
        )
        yield f"Shortcut: metadata alone predict the class above chance. Recall from {recalls}."


def _check_baseline_margins(estimates: EstimatesByCell) -> Iterator[str]:
    margins = [
        cell_estimates.main_metric_score - baseline.recall
        for cell_estimates in estimates.values()
        if (baseline := cell_estimates.best_baseline)
    ]
    positive_count = sum(margin.value > 0 for margin in margins)
    significant_count = sum(margin.compute_interval()[0] > 0 for margin in margins)
    if margins and not positive_count:
        yield (
            "No method outperforms the best metadata baseline, so the scores are not evidence "
            "that any method uses the image content."
        )
    elif significant_count < len(margins):
        yield (
            f"{positive_count:,} of {len(margins):,} cells have a higher recall than the best "
            f"metadata baseline. The difference is significant for {significant_count:,} of them "
            "(95% confidence interval over patients)."
        )


def _check_patient_leakage(estimates: EstimatesByCell) -> Iterator[str]:
    fractions = (
        cell_estimates.episode_statistics.leaked_query_fraction
        for cell_estimates in estimates.values()
    )
    if max_fraction := max(fractions, default=0):
        yield (
            f"Patient leakage: up to {format_percent(max_fraction)}% of a cell's queries are from "
            "a patient who is also in the support set."
        )


def _describe_prespecification(experiment: ExperimentResults) -> str:
    if not experiment.prespecified_cells:
        return "The sweep does not set `primary.cell`, so every comparison is exploratory."
    timing = "after" if experiment.record.declared_late else "before"
    return f"The primary cell was specified {timing} the results directory contained results."


def _check_completeness(experiment: ExperimentResults) -> Iterator[str]:
    cells = experiment.cells
    if failed_count := sum(cell.failed_count for cell in cells):
        yield (
            f"Failed trials, excluded from all means: {failed_count:,}. "
            "See the `error` column of trials.csv."
        )
    if pending_count := sum(cell.pending_count for cell in cells):
        yield f"Pending trials: {pending_count:,}. Rerun the sweep command to resume them."
    min_p_value = 2.0 ** (1 - len(experiment.seeds))
    if len(cells) > 1 and min_p_value > SIGNIFICANCE_LEVEL:
        yield "With fewer than 6 seeds, no two-sided Wilcoxon test can reach p < 0.05."
    runs = filter(None, (cell.find_run_with_tag("inspection_error") for cell in cells))
    if run := next(runs, None):
        yield f"Some figures and FLOP counts are missing: {run.tags['inspection_error']}"


def _check_search_bounds(experiment: ExperimentResults) -> Iterator[str]:
    cells_by_study = {
        cell.record.tuned.study: cell for cell in experiment.cells if cell.record.tuned
    }
    for cell in cells_by_study.values():
        tuned = cell.record.tuned
        assert tuned
        for name in tuned.at_edge:
            yield (
                f"{experiment.format_cell_label(cell)}: the tuned value {name}="
                f"{tuned.rates[name]:g} is at the boundary of its search range. "
                "Widen the range with `tune.ranges`."
            )
