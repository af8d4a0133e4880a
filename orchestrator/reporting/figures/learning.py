"""Figures of test-time adaptation and of the hyperparameter search."""

import json
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from orchestrator.reporting.figures.context import (
    COLORS,
    CaptionedFigure,
    FigureContext,
    add_legend,
    create_panels,
    get_series_style,
)
from orchestrator.tracking.records import TunedHyperparameters

MAX_ADAPTATION_CURVES = 8
MAX_ADAPTATION_PANELS = 6
MAX_PLOTTED_STUDIES = 4


def plot_adaptation_curves(figure_context: FigureContext) -> CaptionedFigure | None:
    analysis = figure_context.analysis
    adapting_cells = [cell for cell in analysis.ranking if cell.find_run_with_tag("adaptation")]
    labels = [analysis.format_cell_label(cell) for cell in adapting_cells[:MAX_ADAPTATION_CURVES]]
    if not labels:
        return None
    cells = [cell for cell in analysis.estimates if analysis.format_cell_label(cell) in labels]
    shot_counts = sorted({cell.shots for cell in cells})[-MAX_ADAPTATION_PANELS:]
    figure, axes = create_panels(len(shot_counts), max_columns=3, row_height=2.4, sharey=True)
    handles: dict[str, Any] = {}
    for ax, shots in zip(axes, shot_counts, strict=True):
        for cell in cells:
            if cell.shots != shots:
                continue
            curves = [json.loads(run.tags["adaptation"]) for run in cell.finished_runs.values()]
            label = analysis.format_cell_label(cell)
            style = get_series_style(labels.index(label))
            (handles[label],) = ax.plot(100 * np.mean(curves, axis=0), ms=3, lw=1, **style)
        ax.set(title=f"{shots}-shot", xlabel="adaptation steps")
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    for ax in axes[::3]:
        ax.set_ylabel("accuracy (%)")
    add_legend(figure, handles)
    return CaptionedFigure(
        figure,
        "Accuracy by adaptation step for the top-ranked cells that adapt, on the first 100 test "
        "episodes of each seed.",
    )


def plot_hyperparameter_search(figure_context: FigureContext) -> CaptionedFigure | None:
    analysis = figure_context.analysis
    studies: dict[str, tuple[str, TunedHyperparameters]] = {}
    for cell in [figure_context.primary_cell, *analysis.ranking]:
        if (tuned := cell.record.tuned) and tuned.tried:
            studies.setdefault(tuned.study, (analysis.format_cell_label(cell), tuned))
    panels = [
        (label, tuned, hyperparameter)
        for label, tuned in list(studies.values())[:MAX_PLOTTED_STUDIES]
        for hyperparameter in tuned.rates
    ]
    if not panels:
        return None
    figure, axes = create_panels(len(panels), max_columns=4, row_height=2.0)
    handles: dict[str, Any] = {}
    for ax, (label, tuned, hyperparameter) in zip(axes, panels, strict=True):
        handles |= _draw_tuning_trials(ax, tuned, hyperparameter)
        ax.set(title=label, xlabel=f"log10 of {hyperparameter}")
    for ax in axes[::4]:
        ax.set_ylabel(f"validation {analysis.record.scorer.main_metric} (%)")
    add_legend(figure, handles)
    return CaptionedFigure(
        figure,
        "Optuna's hyperparameter search for the top-ranked cells. Diverged trials are omitted.",
    )


def _draw_tuning_trials(
    ax: Axes, tuned: TunedHyperparameters, hyperparameter: str
) -> dict[str, Any]:
    """Draw the validation score against `hyperparameter`, and return the legend handles."""
    handles = {}
    for status, marker, color in (("finished", "o", COLORS[0]), ("pruned", "x", "0.6")):
        points = [
            (np.log10(trial.rates[hyperparameter]), 100 * trial.validation_score)
            for trial in tuned.tried
            if trial.pruned == (status == "pruned") and trial.validation_score is not None
        ]
        (handles[status],) = ax.plot(*np.reshape(points, (-1, 2)).T, marker, ms=4, color=color)
    log_value = np.log10(tuned.rates[hyperparameter])
    (handles["selected"],) = ax.plot(
        log_value, 100 * tuned.validation_score, "*", ms=11, color=COLORS[1]
    )
    return handles
