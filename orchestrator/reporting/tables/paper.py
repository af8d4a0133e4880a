"""Builds the formatted tables of `report/tables/`, for publication."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from orchestrator.analysis.experiment import ExperimentAnalysis
from orchestrator.analysis.formatting import (
    format_interval,
    format_mean_std,
    format_percent,
    format_value,
)
from orchestrator.analysis.results import LABEL_AXES, SHOTS_AXIS, CellResults
from orchestrator.analysis.statistics import summarize_sample
from orchestrator.reporting.tables.data import build_class_rows, build_hyperparameter_rows

type RowKey = tuple[str, ...]


@dataclass(frozen=True)
class PaperTable:
    name: str
    """The file name, without a suffix."""
    caption: str
    headings: list[str]
    rows: list[list[str]]


def build_paper_tables(analysis: ExperimentAnalysis) -> list[PaperTable]:
    """Return the nonempty tables, starting with the experiment's main table."""
    varied_axes = [axis for axis in analysis.varied_axes if axis != SHOTS_AXIS]
    tables = [
        build_score_table(analysis),
        *(build_score_table(analysis, axis) for axis in varied_axes if len(varied_axes) > 1),
        _build_metrics_table(analysis),
        _build_ranking_table(analysis),
        _build_stage_table(analysis),
        _build_class_table(analysis),
        _build_subgroup_table(analysis),
        _build_wilcoxon_table(analysis),
        _build_clinical_table(analysis),
        _build_published_table(analysis),
        _build_hyperparameter_table(analysis),
        _build_cost_table(analysis),
        _build_flow_table(analysis),
    ]
    return [table for table in tables if table and table.rows]


def build_score_table(analysis: ExperimentAnalysis, inner_axis: str | None = None) -> PaperTable:
    """Tabulate the primary metric with one column per number of shots.

    Args:
        inner_axis: Rows that differ only on this axis are adjacent. Cells that ignore it are
            omitted.
    """
    metric = analysis.record.primary_metric
    row_axes = [axis for axis in _get_table_axes(analysis) if axis not in (SHOTS_AXIS, inner_axis)]
    cells = analysis.cells
    description = f"{metric} in %"
    if inner_axis:
        row_axes.append(inner_axis)
        cells = [cell for cell in cells if cell.record.coordinates[inner_axis] is not None]
        description += f" by {inner_axis}"
    row_groups: dict[RowKey, dict[RowKey, dict[int, str]]] = {}
    for cell in cells:
        row_key = tuple(_format_coordinates(cell, row_axes))
        scores_by_shots = row_groups.setdefault(row_key[:-1], {}).setdefault(row_key, {})
        scores_by_shots[cell.shots] = _format_annotated_score(cell, metric)
    shot_counts = list(dict.fromkeys(cell.shots for cell in cells))
    rows = [
        [*row_key, *(scores_by_shots.get(shots, "") for shots in shot_counts)]
        for group in row_groups.values()
        for row_key, scores_by_shots in group.items()
    ]
    caption = _format_caption(analysis, f"{description}, {_describe_seeds(analysis)}")
    if any(result.metric == metric for cell in cells for result in cell.record.published):
        caption += " Published results are in brackets."
    headings = [*row_axes, *(f"{shots}-shot" for shots in shot_counts)]
    return PaperTable(f"by_{inner_axis}" if inner_axis else "scores", caption, headings, rows)


def _build_metrics_table(analysis: ExperimentAnalysis) -> PaperTable:
    axes = _get_table_axes(analysis)
    metrics = list(analysis.record.metrics)
    rows = [
        [*_format_coordinates(cell, axes), *(_format_metric(cell, metric) for metric in metrics)]
        for cell in analysis.estimates
    ]
    caption = _format_caption(analysis, f"All metrics in %, {_describe_seeds(analysis)}")
    return PaperTable("metrics", caption, [*axes, *metrics], rows)


def _build_ranking_table(analysis: ExperimentAnalysis) -> PaperTable | None:
    if not analysis.primary_cell:
        return None
    axes = _get_table_axes(analysis)
    metric = analysis.record.primary_metric
    reference = analysis.estimates[analysis.primary_cell].primary_score
    rows = []
    for cell in analysis.ranking:
        estimate = analysis.estimates[cell].primary_score
        difference = estimate - reference
        differs = difference.deviations.any()
        rows.append(
            [
                *_format_coordinates(cell, axes),
                format_percent(estimate.value),
                format_interval(estimate.compute_interval()),
                format_percent(difference.value) if differs else "",
                format_interval(difference.compute_interval()) if differs else "",
            ]
        )
    caption = _format_caption(
        analysis,
        f"{metric} in % and its difference from the primary cell, with 95% confidence intervals "
        "over test patients",
    )
    headings = [*axes, metric, "interval", "difference", "interval of difference"]
    return PaperTable("ranking", caption, headings, rows)


def _build_stage_table(analysis: ExperimentAnalysis) -> PaperTable:
    metric = analysis.record.primary_metric
    rows = []
    for stage in analysis.cells[0].record.stages:
        cells_by_value: dict[str, list[CellResults]] = {}
        for cell in analysis.ranking:
            cells_by_value.setdefault(cell.record.stages[stage], []).append(cell)
        if len(cells_by_value) < 2:
            continue
        for value, cells in cells_by_value.items():
            means = [cell.summarize_metric(metric).mean for cell in cells]
            rows.append(
                [
                    stage,
                    value,
                    str(len(cells)),
                    format_percent(median(means)),
                    format_percent(means[0]),
                    analysis.format_cell_label(cells[0]),
                ]
            )
    caption = _format_caption(
        analysis,
        f"{metric} in % by family and stage, on the episodes of the primary cell (exploratory)",
    )
    headings = ["stage", "value", "cells", "median", "best", "best cell"]
    return PaperTable("stages", caption, headings, rows)


def _build_class_table(analysis: ExperimentAnalysis) -> PaperTable:
    axes = _get_table_axes(analysis)
    metrics = analysis.record.class_metrics
    rows = [
        [
            *(format_value(row[axis]) for axis in axes),
            row["class"],
            "unseen" if row["novel"] else "seen",
            *(format_mean_std(row[f"{metric}_mean"], row[f"{metric}_std"]) for metric in metrics),
        ]
        for row in build_class_rows(analysis, analysis.ranking)
    ]
    caption = _format_caption(
        analysis,
        "Per-class metrics in %, over the episodes that contain the class, "
        f"{_describe_seeds(analysis)}",
    )
    return PaperTable("per_class", caption, [*axes, "class", "in training", *metrics], rows)


def _build_subgroup_table(analysis: ExperimentAnalysis) -> PaperTable | None:
    if not (cell := analysis.primary_cell):
        return None
    rows = [
        [
            subgroup.column,
            subgroup.value,
            str(subgroup.image_count),
            str(subgroup.patient_count),
            str(subgroup.class_count),
            format_percent(subgroup.mean_score),
            format_interval(subgroup.interval),
        ]
        for subgroup in analysis.estimates[cell].subgroups
    ]
    metric = analysis.record.scorer.main_metric
    label = analysis.format_cell_label(cell, excluded_axes=())
    caption = _format_caption(
        analysis, f"Mean per-class {metric} in % by query subgroup, for {label} (exploratory)"
    )
    headings = ["column", "value", "images", "patients", "classes", metric, "95% interval"]
    return PaperTable("subgroups", caption, headings, rows)


def _build_wilcoxon_table(analysis: ExperimentAnalysis) -> PaperTable:
    metric = analysis.record.primary_metric
    key_columns = ["a", "b", *_get_table_axes(analysis), "n"]
    rows = [
        [
            *(format_value(row[name]) for name in key_columns),
            format_percent(row["mean_difference"]),
            format_interval((row["patients_low"], row["patients_high"])),
            *(format_value(row[name]) for name in ("p_greater", "p_holm", "role")),
        ]
        for row in analysis.comparison_rows
        if row["metric"] == metric
    ]
    caption = _format_caption(
        analysis,
        f"Differences in {metric} (a - b, in percentage points), with exact Wilcoxon tests paired "
        "by seed",
    )
    result_columns = ["difference", "95% over patients", "p (a is better)", "Holm p", "role"]
    return PaperTable("wilcoxon", caption, [*key_columns, *result_columns], rows)


def _build_clinical_table(analysis: ExperimentAnalysis) -> PaperTable | None:
    operating_point = analysis.record.clinical
    if not (operating_point and analysis.primary_cell):
        return None
    axes = _get_table_axes(analysis)
    rows = [
        [
            *_format_coordinates(cell, axes),
            *(
                format_mean_std(summary.mean, summary.std)
                for summary in map(summarize_sample, estimates.clinical_metrics.values())
            ),
        ]
        for cell, estimates in analysis.estimates.items()
    ]
    description = (
        f"Any disease versus normal in %, {_describe_seeds(analysis)}. Sensitivity and specificity "
        "use a probability threshold of 0.5. Sensitivity at specificity uses the threshold that "
        f"gives {100 * operating_point.specificity:g}% specificity on the test data"
    )
    if operating_point.prevalence:
        description += (
            f", as do the predictive values, at a prevalence of "
            f"{100 * operating_point.prevalence:g}%"
        )
    metrics = analysis.estimates[analysis.primary_cell].clinical_metrics
    headings = [*axes, *(metric.replace("_", " ") for metric in metrics)]
    return PaperTable("clinical", _format_caption(analysis, description), headings, rows)


def _build_published_table(analysis: ExperimentAnalysis) -> PaperTable:
    axes = _get_table_axes(analysis)
    rows = [
        [
            *_format_coordinates(cell, axes),
            result.metric,
            _format_metric(cell, result.metric),
            format_percent(result.value),
            result.source,
        ]
        for cell in analysis.cells
        for result in cell.record.published
    ]
    caption = _format_caption(analysis, "Comparison with published results, in %")
    return PaperTable("published", caption, [*axes, "metric", "here", "published", "source"], rows)


def _build_hyperparameter_table(analysis: ExperimentAnalysis) -> PaperTable:
    axes = [axis for axis in _get_table_axes(analysis) if axis != SHOTS_AXIS]
    columns = [*axes, "rate", "value", "at_edge"]
    rows = [
        [*(format_value(row[name]) for name in columns), format_percent(row["validation_score"])]
        for row in build_hyperparameter_rows(analysis)
    ]
    caption = _format_caption(analysis, "Tuned hyperparameters and their validation score in %")
    return PaperTable("tuned_rates", caption, [*columns, "validation score"], rows)


def _build_cost_table(analysis: ExperimentAnalysis) -> PaperTable:
    axes = _get_table_axes(analysis)
    rows = [
        [*_format_coordinates(cell, axes), *map(format_value, _compute_episode_costs(cell))]
        for cell in analysis.estimates
    ]
    caption = (
        "Cost of one episode. A FLOP is one multiply-accumulate in a convolution or a matrix "
        "product. The backbone's forward pass, training and testing are counted as executed; only "
        "the features of a frozen backbone are reused. Times were measured during the sweep."
    )
    headings = ["parameters (M)", "backbone GFLOPs", "training GFLOPs", "test GFLOPs"]
    return PaperTable("cost", caption, [*axes, *headings, "training ms", "test ms"], rows)


def _compute_episode_costs(cell: CellResults) -> Iterator[float]:
    yield cell.summarize_metric("parameters").mean / 1e6
    for phase in ("backbone", "train", "test"):
        yield cell.summarize_metric(f"{phase}_flops").mean / 1e9
    for phase, count_metric in (("train", "episodes_trained"), ("test", "episodes_tested")):
        seconds = cell.summarize_metric(f"{phase}_seconds").mean
        yield 1000 * seconds / cell.summarize_metric(count_metric).mean


def _build_flow_table(analysis: ExperimentAnalysis) -> PaperTable:
    rows = [
        [entry.step, f"{entry.images:,}", f"{entry.patients:,}"] for entry in analysis.record.flow
    ]
    caption = (
        "Participant flow from the label file to the splits. An image without a patient id counts "
        "as one patient."
    )
    return PaperTable("flow", caption, ["step", "images", "patients"], rows)


def _get_table_axes(analysis: ExperimentAnalysis) -> list[str]:
    included_axes = (*LABEL_AXES, SHOTS_AXIS, *analysis.varied_axes)
    return [axis for axis in analysis.record.axes if axis in included_axes]


def _format_caption(analysis: ExperimentAnalysis, description: str) -> str:
    suffix = f" ({analysis.protocol_note})" if analysis.protocol_note else ""
    return f"{description[0].upper()}{description[1:]}{suffix}."


def _describe_seeds(analysis: ExperimentAnalysis) -> str:
    seed_count = len(analysis.seeds)
    return f"mean ± std over {seed_count} seeds" if seed_count > 1 else "one seed"


def _format_coordinates(cell: CellResults, axes: Sequence[str]) -> list[str]:
    return [format_value(cell.record.coordinates[axis]) for axis in axes]


def _format_metric(cell: CellResults, metric: str) -> str:
    summary = cell.summarize_metric(metric)
    return format_mean_std(summary.mean, summary.std)


def _format_annotated_score(cell: CellResults, metric: str) -> str:
    """Format `metric`, followed by the counts of unfinished trials and the published values."""
    counts = {"failed": cell.failed_count, "pending": cell.pending_count}
    unfinished = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    published_values = "; ".join(
        format_percent(result.value) for result in cell.record.published if result.metric == metric
    )
    parts = [
        _format_metric(cell, metric),
        f"({unfinished})" if unfinished else "",
        f"[{published_values}]" if published_values else "",
    ]
    return " ".join(filter(None, parts))
