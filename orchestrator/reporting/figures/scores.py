"""Figures that compare the scores of an experiment's cells."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from orchestrator.analysis.bootstrap import Estimate
from orchestrator.analysis.results import SHOTS_AXIS, CellResults
from orchestrator.reporting.figures.context import (
    COLORS,
    REFERENCE_LINE_STYLE,
    CaptionedFigure,
    FigureContext,
    add_legend,
    create_panels,
    get_series_style,
)

MAX_RANKED_CELLS = 40
MAX_SHOT_PANELS = 12
MAX_SHOT_CURVES = 16
MAX_RADAR_CELLS = 5


def plot_forest(figure_context: FigureContext) -> CaptionedFigure:
    analysis = figure_context.analysis
    primary_cell = figure_context.primary_cell
    primary_estimates = analysis.estimates[primary_cell]
    cells, truncation_note = _select_top_cells(figure_context)
    rows = {
        analysis.format_cell_label(cell): analysis.estimates[cell].primary_score for cell in cells
    }
    colors = [COLORS[1] if cell is primary_cell else COLORS[0] for cell in cells]
    if figure_context.metric == "recall":
        for baseline in primary_estimates.episode_statistics.baselines:
            rows[f"baseline: {baseline.name}"] = baseline.recall
            colors.append("0.5")
    differences = [estimate - primary_estimates.primary_score for estimate in rows.values()]
    figure, (score_ax, difference_ax) = create_panels(
        2, max_columns=2, row_height=0.9 + 0.22 * len(rows), sharey=True
    )
    _draw_intervals(score_ax, list(rows.values()), colors, figure_context.chance_level)
    _draw_intervals(difference_ax, differences, colors, 0)
    score_ax.set(xlabel=f"{figure_context.metric} (%)", ylim=(len(rows) - 0.4, -0.6))
    score_ax.set_yticks(range(len(rows)), list(rows))
    difference_ax.set_xlabel("difference from the primary cell (percentage points)")
    return CaptionedFigure(
        figure,
        f"{primary_cell.shots}-shot scores and paired differences, with 95% confidence intervals "
        "over test patients. Dotted lines mark a difference of zero and, if defined, the chance "
        f"level.{truncation_note}",
    )


def plot_scores_by_shots(figure_context: FigureContext) -> CaptionedFigure | None:
    analysis = figure_context.analysis
    if SHOTS_AXIS not in analysis.varied_axes:
        return None
    facet_axes = ["backbone"] if {"backbone", "learner"} <= set(analysis.varied_axes) else []
    facets: dict[str, dict[str, list[CellResults]]] = {}
    for cell in sorted(analysis.estimates, key=lambda cell: cell.shots):
        title = " ".join(str(cell.record.coordinates[axis]) for axis in facet_axes)
        label = analysis.format_cell_label(cell, [SHOTS_AXIS, *facet_axes])
        facets.setdefault(title, {}).setdefault(label, []).append(cell)
    labels = list(dict.fromkeys(label for series in facets.values() for label in series))
    shot_counts = sorted({cell.shots for cell in analysis.estimates})
    titles = list(facets)[:MAX_SHOT_PANELS]
    figure, axes = create_panels(
        len(titles), max_columns=3, row_height=2.4 if facet_axes else 3.4, sharey=True
    )
    handles: dict[str, Any] = {}
    for ax, title in zip(axes, titles, strict=True):
        for label, cells in facets[title].items():
            if (index := labels.index(label)) < MAX_SHOT_CURVES:
                summaries = [cell.summarize_metric(figure_context.metric) for cell in cells]
                handles[label] = ax.errorbar(
                    [cell.shots for cell in cells],
                    [100 * summary.mean for summary in summaries],
                    [100 * summary.std for summary in summaries],
                    ms=4,
                    lw=1,
                    **get_series_style(index),
                )
        handles |= _draw_reference_lines(ax, figure_context)
        ax.set(title=title, xlabel="shots", xticks=shot_counts)
    for ax in axes[::3]:
        ax.set_ylabel(f"{figure_context.metric} (%)")
    add_legend(figure, handles)
    caption = "Score by number of shots: mean and standard deviation over seeds."
    if len(facets) > MAX_SHOT_PANELS or len(labels) > MAX_SHOT_CURVES:
        caption += " Only the first cells of the grid are shown."
    return CaptionedFigure(figure, caption)


def plot_seed_distributions(figure_context: FigureContext) -> CaptionedFigure | None:
    analysis = figure_context.analysis
    if len(analysis.seeds) < 2:
        return None
    metric = figure_context.metric
    cells, truncation_note = _select_top_cells(figure_context)
    figure, (ax,) = create_panels(1, row_height=0.9 + 0.22 * len(cells))
    ax.boxplot(
        [100 * np.array(list(cell.get_values_by_seed(metric).values())) for cell in cells],
        orientation="horizontal",
        tick_labels=[analysis.format_cell_label(cell) for cell in cells],
        widths=0.6,
        medianprops={"color": COLORS[1]},
        flierprops={"markersize": 3},
    )
    ax.invert_yaxis()
    ax.set_xlabel(f"{metric} (%)")
    return CaptionedFigure(
        figure,
        f"{figure_context.primary_cell.shots}-shot scores over seeds. All seeds are evaluated on "
        "the same test patients, so these distributions exclude patient sampling variance."
        f"{truncation_note}",
    )


def plot_radar(figure_context: FigureContext) -> CaptionedFigure:
    analysis = figure_context.analysis
    record = analysis.record
    metrics = [metric for metric in record.metrics if metric in (*record.class_metrics, "kappa")]
    cells = analysis.ranking[:MAX_RADAR_CELLS]
    percentages = 100 * np.array(
        [[cell.summarize_metric(metric).mean for metric in metrics] for cell in cells]
    )
    angles = np.linspace(0, 2 * np.pi, len(metrics) + 1) + np.pi / 2
    figure, (ax,) = create_panels(
        1, row_height=3.2, figure_width=7, subplot_kw={"projection": "polar"}
    )
    handles = {}
    for index, (cell, radii) in enumerate(zip(cells, percentages, strict=True)):
        (line,) = ax.plot(angles, [*radii, radii[0]], ms=4, lw=1, **get_series_style(index))
        handles[analysis.format_cell_label(cell)] = line
    ax.set_xticks(angles[:-1] % (2 * np.pi), metrics)
    ax.tick_params("x", pad=12)
    min_radius = 5 * (percentages.min() // 5 - 1)
    max_radius = min(5 * (percentages.max() // 5 + 1), 100)
    ax.set_ylim(min_radius, max_radius)
    ax.set_yticks(ax.get_yticks()[1:-1:2])
    add_legend(figure, handles)
    return CaptionedFigure(
        figure,
        f"Metrics of the top-ranked {figure_context.primary_cell.shots}-shot cells, in %. "
        f"The radial axis starts at {min_radius:g}.",
    )


def _select_top_cells(figure_context: FigureContext) -> tuple[list[CellResults], str]:
    """Return the top-ranked cells and the primary cell, and a caption suffix if truncated."""
    ranking = figure_context.analysis.ranking
    cells = [
        cell
        for rank, cell in enumerate(ranking)
        if rank < MAX_RANKED_CELLS or cell is figure_context.primary_cell
    ]
    is_truncated = len(ranking) > MAX_RANKED_CELLS
    return cells, f" The top {MAX_RANKED_CELLS} cells are shown." if is_truncated else ""


def _draw_intervals(
    ax: Axes, estimates: list[Estimate], colors: list[str], reference_value: float | None
) -> None:
    positions = range(len(estimates))
    low, high = 100 * np.clip([estimate.compute_interval() for estimate in estimates], -1, 1).T
    ax.hlines(positions, low, high, colors=colors, lw=1.4)
    ax.scatter([100 * estimate.value for estimate in estimates], positions, 16, colors)
    if reference_value is not None:
        ax.axvline(100 * reference_value, **REFERENCE_LINE_STYLE)
    ax.grid(axis="y", color="0.93")
    ax.set_axisbelow(True)


def _draw_reference_lines(ax: Axes, figure_context: FigureContext) -> dict[str, Any]:
    """Draw the chance level and the best metadata baseline under the primary cell's protocol."""
    if (chance_level := figure_context.chance_level) is None:
        return {}
    analysis = figure_context.analysis
    handles = {"chance level": ax.axhline(100 * chance_level, **REFERENCE_LINE_STYLE)}
    primary_label = analysis.format_cell_label(figure_context.primary_cell)
    points = sorted(
        (cell.shots, 100 * baseline.recall.value)
        for cell, estimates in analysis.estimates.items()
        if analysis.format_cell_label(cell) == primary_label
        and (baseline := estimates.best_baseline)
    )
    if points and figure_context.metric == "recall":
        (handles["metadata baseline"],) = ax.plot(*np.transpose(points), color="0.5", ls="--", lw=1)
    return handles
