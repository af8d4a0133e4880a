"""Figures of the primary cell's classification errors."""

import numpy as np

from orchestrator.analysis.clinical import (
    compute_calibration_curve,
    compute_disease_log_odds,
    compute_one_vs_rest_scores,
)
from orchestrator.reporting.figures.context import (
    COLORS,
    REFERENCE_LINE_STYLE,
    CaptionedFigure,
    FigureContext,
    add_legend,
    create_panels,
)

MAX_PLOTTED_CLASSES = 16
ROC_THRESHOLD_COUNT = 200


def plot_confusion_matrix(figure_context: FigureContext) -> CaptionedFigure:
    episodes, logits = figure_context.predictions
    true_labels = np.take_along_axis(episodes.classes, episodes.answers, 1)
    predicted_labels = np.take_along_axis(episodes.classes, logits.argmax(-1), 1)
    classes, truncation_note = _select_classes(figure_context)
    rows = []
    for label in classes:
        predicted = predicted_labels[true_labels == label]
        counts = np.bincount(predicted, minlength=true_labels.max() + 1)
        rows.append(counts[classes] / len(predicted))
    percentages = 100 * np.array(rows)

    height = 2.2 + 0.32 * len(classes)
    figure, (ax,) = create_panels(1, row_height=height, figure_width=height + 1.2)
    ax.pcolormesh(percentages, cmap="Blues", vmin=0, vmax=100)
    for (row, column), percentage in np.ndenumerate(percentages):
        color = "white" if percentage > 55 else "black"
        ax.text(column + 0.5, row + 0.5, f"{percentage:.0f}", ha="center", va="center", color=color)
    names = [figure_context.class_names[label] for label in classes]
    tick_positions = np.arange(len(classes)) + 0.5
    ax.set_xticks(tick_positions, names, rotation=30, ha="right", rotation_mode="anchor")
    ax.set_yticks(tick_positions, names)
    ax.set(xlabel="predicted", ylabel="true", ylim=(len(classes), 0))
    return CaptionedFigure(
        figure,
        f"{figure_context.title}: confusion matrix in % of each true class, over all episodes and "
        f"seeds. A query can be assigned only to a class of its episode.{truncation_note}",
    )


def plot_roc_curves(figure_context: FigureContext) -> CaptionedFigure:
    episodes, logits = figure_context.predictions
    classes, truncation_note = _select_classes(figure_context)
    way_log_odds = compute_one_vs_rest_scores(logits)
    figure, (ax,) = create_panels(1, row_height=3.4, figure_width=6.5)
    handles = {}
    for index, label in enumerate(classes):
        episode_indices, ways = np.nonzero(episodes.classes == label)
        scores = way_log_odds[episode_indices, ways]
        is_positive = episodes.answers[episode_indices] == ways[:, None]
        thresholds = np.quantile(scores, np.linspace(1, 0, ROC_THRESHOLD_COUNT))
        false_positive_rates = _compute_positive_rates(scores[~is_positive], thresholds)
        true_positive_rates = _compute_positive_rates(scores[is_positive], thresholds)
        area = np.trapezoid(true_positive_rates, false_positive_rates)
        (handles[f"{figure_context.class_names[label]} (area {area:.2f})"],) = ax.plot(
            false_positive_rates,
            true_positive_rates,
            lw=1.2,
            color=COLORS[index % len(COLORS)],
            ls="-" if index < len(COLORS) else "--",
        )
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    ax.set(xlabel="1 - specificity", ylabel="sensitivity", aspect="equal")
    add_legend(figure, handles)
    return CaptionedFigure(
        figure,
        f"{figure_context.title}: one-vs-rest ROC curves over the episodes that contain each "
        "class. The curves pool these episodes, so their areas differ from `auroc`, which is "
        f"computed per episode.{truncation_note}",
    )


def plot_calibration(figure_context: FigureContext) -> CaptionedFigure | None:
    if not (operating_point := figure_context.analysis.record.clinical):
        return None
    episodes, logits = figure_context.predictions
    curve = compute_calibration_curve(
        *compute_disease_log_odds(episodes, logits, operating_point.normal)
    )
    figure, (ax,) = create_panels(1, row_height=3.2, figure_width=4)
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    ax.plot(curve.mean_probability, curve.positive_fraction, lw=1, color=COLORS[0])
    marker_areas = 6 + 300 * curve.sample_fraction
    ax.scatter(curve.mean_probability, curve.positive_fraction, marker_areas, COLORS[0])
    ax.set(
        xlabel="predicted probability of disease", ylabel="fraction with disease", aspect="equal"
    )
    return CaptionedFigure(
        figure,
        f"{figure_context.title}: calibration at the disease prevalence of the episodes. The area "
        "of a marker shows the fraction of queries in its bin.",
    )


def _compute_positive_rates(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return 0, followed by the fraction of `scores` at or above each threshold."""
    return np.asarray(np.r_[0, 1 - np.sort(scores).searchsorted(thresholds) / scores.size])


def _select_classes(figure_context: FigureContext) -> tuple[np.ndarray, str]:
    """Return the labels to plot, and a caption suffix if any class is omitted."""
    classes = np.unique(figure_context.predictions.episodes.classes)
    if len(classes) <= MAX_PLOTTED_CLASSES:
        return classes, ""
    note = f" The first {MAX_PLOTTED_CLASSES} of {len(classes):,} classes are shown."
    return classes[:MAX_PLOTTED_CLASSES], note
