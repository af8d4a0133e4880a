"""The input of the plot functions, and their shared layout and style."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.analysis.cell_estimates import CellPredictions, load_predictions
from orchestrator.analysis.experiment import ExperimentAnalysis
from orchestrator.analysis.results import CellResults
from orchestrator.tracking.run_store import RunStore

DEFAULT_WIDTH_INCHES = 9.0
MAX_LABEL_LENGTH = 40
# The Okabe-Ito palette, which is distinguishable with every type of color vision deficiency.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^Dv"
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "0.3", "lw": 0.8, "ls": ":"}


class CaptionedFigure(NamedTuple):
    figure: Figure
    caption: str


@dataclass(frozen=True)
class FigureContext:
    analysis: ExperimentAnalysis
    primary_cell: CellResults
    store: RunStore

    @property
    def metric(self) -> str:
        return self.analysis.record.primary_metric

    @property
    def chance_level(self) -> float | None:
        ways = self.analysis.estimates[self.primary_cell].episode_statistics.ways
        return self.analysis.record.scorer.get_chance_level(self.metric, ways)

    @property
    def title(self) -> str:
        cell = self.primary_cell
        return f"{self.analysis.format_cell_label(cell)}, {cell.shots}-shot"

    @cached_property
    def class_names(self) -> list[str]:
        return [_truncate_label(name) for name in self.analysis.record.classes.values()]

    @cached_property
    def predictions(self) -> CellPredictions:
        return load_predictions(self.store, self.primary_cell, self.analysis.record.scorer)


def create_panels(
    count: int,
    *,
    row_height: float,
    max_columns: int = 1,
    figure_width: float = DEFAULT_WIDTH_INCHES,
    **subplot_options: Any,
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels in row-major order. Sizes are in inches."""
    column_count = min(max_columns, count)
    row_count = math.ceil(count / column_count)
    figure = Figure((figure_width, row_count * row_height + 0.4), layout="constrained")
    grid = figure.subplots(row_count, column_count, squeeze=False, **subplot_options)
    axes = grid.ravel().tolist()
    for unused_ax in axes[count:]:
        unused_ax.remove()
    return figure, axes[:count]


def get_series_style(index: int) -> dict[str, Any]:
    return {"color": COLORS[index % len(COLORS)], "marker": MARKERS[index % len(MARKERS)]}


def add_legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    """Add a legend of `handles` by label. Automatic legends omit labels that start with `_`."""
    figure.legend(list(handles.values()), list(handles), loc="outside right center")


def _truncate_label(label: str) -> str:
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[:18]}...{label[-19:]}"
