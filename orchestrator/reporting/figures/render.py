"""Lists the report's figures and renders them as SVG and PDF."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib

from orchestrator.analysis.experiment import ExperimentAnalysis
from orchestrator.reporting.figures import errors, images, learning, scores
from orchestrator.reporting.figures.context import CaptionedFigure, FigureContext
from orchestrator.tracking.run_store import RunStore

# A plot function returns None if its figure does not apply to the experiment.
type PlotFunction = Callable[[FigureContext], CaptionedFigure | None]

# Plot functions by file name, in page order. The file names are part of the public interface.
LEADING_PLOTS: dict[str, PlotFunction] = {
    "forest": scores.plot_forest,
    "by_shots": scores.plot_scores_by_shots,
    "over_seeds": scores.plot_seed_distributions,
}
PLOTS_BY_OUTPUTS_NAME: dict[str, dict[str, PlotFunction]] = {
    "logits": {
        "radar": scores.plot_radar,
        "confusion": errors.plot_confusion_matrix,
        "roc": errors.plot_roc_curves,
        "calibration": errors.plot_calibration,
        "adaptation": learning.plot_adaptation_curves,
        "embeddings": images.plot_embeddings,
        "grad_cam": images.plot_grad_cam,
    },
    "scores": {
        "overlays": images.plot_mask_overlays,
        "deformations": images.plot_deformations,
    },
}
TRAILING_PLOTS: dict[str, PlotFunction] = {
    "search": learning.plot_hyperparameter_search,
    "preparation": images.plot_preprocessing,
}
RC_PARAMS = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # Class names can contain dollar signs.
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "shotsweep",
    "pdf.fonttype": 42,  # Journals reject the default, Type 3.
}


@dataclass(frozen=True)
class RenderedFigure:
    name: str
    """The file name, without a suffix."""
    caption: str
    svg: bytes
    pdf: bytes


def render_figures(analysis: ExperimentAnalysis, store: RunStore) -> list[RenderedFigure]:
    if not analysis.primary_cell:
        return []
    figure_context = FigureContext(analysis, analysis.primary_cell, store)
    task_plots = PLOTS_BY_OUTPUTS_NAME[analysis.record.scorer.outputs_name]
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        return [
            _render_figure(name, captioned_figure, analysis.protocol_note)
            for name, plot_figure in (LEADING_PLOTS | task_plots | TRAILING_PLOTS).items()
            if (captioned_figure := plot_figure(figure_context))
        ]


def _render_figure(
    name: str, captioned_figure: CaptionedFigure, protocol_note: str
) -> RenderedFigure:
    figure, caption = captioned_figure
    if protocol_note:
        figure.suptitle(protocol_note.capitalize(), x=0.995, ha="right", size=7, color="0.4")
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    # Reuse the layout of the SVG: solving it takes half of the rendering time.
    figure.set_layout_engine("none")
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return RenderedFigure(name, caption, svg.getvalue(), pdf.getvalue())
