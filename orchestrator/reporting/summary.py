"""The opening sentences of a report: the primary result and its main comparisons."""

from collections.abc import Iterator

from orchestrator.analysis.bootstrap import Estimate
from orchestrator.analysis.experiment import ExperimentAnalysis
from orchestrator.analysis.formatting import format_interval, format_percent
from orchestrator.analysis.results import SHOTS_AXIS, CellResults

RECALL_DEFINITION = "The recall of a cell is its balanced accuracy: the mean per-class recall."


def format_summary(analysis: ExperimentAnalysis) -> list[str]:
    """Return the lines that both the HTML page and the terminal show for an experiment."""
    if not (cell := analysis.primary_cell):
        return ["No trial has finished yet."]
    competitors = [other for other in analysis.ranking if other is not cell]
    lines = [_format_primary_result(analysis, cell, has_competitors=bool(competitors))]
    prespecified = analysis.prespecified_cells
    if len(prespecified) > 1 and cell is prespecified[0]:
        lines.append(_format_prespecified_comparison(analysis, cell, prespecified[1]))
    elif competitors:
        lines.extend(_format_exploratory_comparisons(analysis, cell, competitors))
    estimates = analysis.estimates[cell]
    if baseline := estimates.best_baseline:
        lines.append(
            f"Versus the best metadata baseline ({baseline.name}, recall "
            f"{format_percent(baseline.recall.value)}%): "
            f"{_format_difference(estimates.main_metric_score - baseline.recall)}"
        )
    if "recall" in analysis.record.metrics:
        lines.append(RECALL_DEFINITION)
    return lines


def _format_primary_result(
    analysis: ExperimentAnalysis, cell: CellResults, *, has_competitors: bool
) -> str:
    if cell not in analysis.prespecified_cells[:1]:
        role = "Best by test score (exploratory)" if has_competitors else "Result"
    elif analysis.record.declared_late:
        role = "Specified post hoc (exploratory)"
    else:
        role = "Primary result"
    metric = analysis.record.primary_metric
    estimate = analysis.estimates[cell].primary_score
    statistics = analysis.estimates[cell].episode_statistics
    chance_level = analysis.record.scorer.get_chance_level(metric, statistics.ways)
    chance_note = "" if chance_level is None else f"; chance level: {format_percent(chance_level)}"
    return (
        f"{role}: {analysis.format_cell_label(cell)}, {cell.shots}-shot, with {metric} "
        f"{format_percent(estimate.value)}% (95% confidence interval over "
        f"{statistics.patient_count:,} test patients: "
        f"{format_interval(estimate.compute_interval())}{chance_note})."
    )


def _format_prespecified_comparison(
    analysis: ExperimentAnalysis, cell: CellResults, comparator: CellResults
) -> str:
    excluded_axes = [SHOTS_AXIS] if comparator.shots == cell.shots else []
    label = analysis.format_cell_label(comparator, excluded_axes)
    if comparator not in analysis.estimates:
        return f"The comparator in `primary.against`, {label}, has no finished trial."
    estimates = analysis.estimates
    difference = estimates[cell].primary_score - estimates[comparator].primary_score
    return f"Versus {label} (`primary.against`): {_format_difference(difference)}"


def _format_exploratory_comparisons(
    analysis: ExperimentAnalysis, cell: CellResults, competitors: list[CellResults]
) -> Iterator[str]:
    estimate = analysis.estimates[cell].primary_score
    differences = [estimate - analysis.estimates[other].primary_score for other in competitors]
    yield (
        f"Versus the best other cell, {analysis.format_cell_label(competitors[0])} (exploratory): "
        f"{_format_difference(differences[0])}"
    )
    if len(competitors) > 1:
        yield (
            f"The difference is significant for {sum(map(_is_significant, differences))} of the "
            f"{len(competitors)} other cells on these episodes (95% confidence intervals, not "
            "corrected for multiple comparisons)."
        )


def _is_significant(difference: Estimate) -> bool:
    low, high = difference.compute_interval()
    return low > 0 or high < 0


def _format_difference(difference: Estimate) -> str:
    suffix = "" if _is_significant(difference) else ", not significant"
    interval = format_interval(difference.compute_interval())
    return f"{100 * difference.value:+.1f} percentage points ({interval}){suffix}."
