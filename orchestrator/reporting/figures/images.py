"""Figures of the inputs, features and outputs of the primary cell's first model."""

from typing import Any

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.reporting.figures.context import (
    COLORS,
    CaptionedFigure,
    FigureContext,
    add_legend,
    create_panels,
    get_series_style,
)
from orchestrator.tracking.run_store import FIGURES
from orchestrator.tracking.sweep_run import SweepRun

DEFAULT_HEATMAP_SIZE = 128
GRID_LINE_COUNT = 16


def plot_embeddings(figure_context: FigureContext) -> CaptionedFigure | None:
    if not (data := _load_figure_arrays(figure_context)):
        return None
    from sklearn.manifold import TSNE  # Deferred because the import is slow.

    pca_points = np.concatenate([data["points"], data["prototypes"]])
    if not pca_points[:, :2].std(0).all():
        return None
    perplexity = min(30, (len(pca_points) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=500, random_state=0)
    variances = 100 * data["explained"]
    projections = {
        f"PCA ({variances[0]:.0f}% and {variances[1]:.0f}% of the variance)": pca_points,
        "t-SNE": tsne.fit_transform(pca_points),
    }
    figure, axes = create_panels(2, max_columns=2, row_height=3.2)
    handles: dict[str, Any] = {}
    for ax, (title, projection) in zip(axes, projections.items(), strict=True):
        points, prototypes = np.split(projection[:, :2], [len(data["points"])])
        for index, label in enumerate(data["prototype_classes"]):
            class_points = points[data["point_classes"] == label]
            style = get_series_style(index)
            name = figure_context.class_names[label]
            handles[name] = ax.scatter(*class_points.T, 12, alpha=0.7, lw=0, **style)
            ax.scatter(*prototypes[index], 220, style["color"], marker="*", ec="black", zorder=3)
        ax.set(title=title, xticks=[], yticks=[])
    add_legend(figure, handles)
    return CaptionedFigure(
        figure,
        f"{figure_context.title}: backbone features of test images, before adaptation. Stars are "
        "the prototypes of one random support set.",
    )


def plot_grad_cam(figure_context: FigureContext) -> CaptionedFigure | None:
    if not (data := _load_figure_arrays(figure_context)):
        return None
    query_count = len(data["heat"])
    has_images = "pixels" in data
    image_size = data["pixels"].shape[1] if has_images else DEFAULT_HEATMAP_SIZE
    row_labels = ["image", "Grad-CAM", "guided Grad-CAM"] if has_images else ["Grad-CAM"]
    figure, axes = create_panels(
        query_count * len(row_labels),
        max_columns=query_count,
        row_height=1.55,
        figure_width=0.6 + 1.4 * query_count,
    )
    for index, coarse_heatmap in enumerate(data["heat"]):
        column = axes[index::query_count]
        normalized = coarse_heatmap / max(coarse_heatmap.max(), 1e-30)
        heatmap = cv2.resize(normalized, (image_size, image_size))
        if has_images:
            for ax in column[:2]:
                _draw_image(ax, data["pixels"][index])
            guided = data["guided"][index] * heatmap
            limit = max(np.quantile(abs(guided), 0.995), 1e-30)
            _draw_image(column[2], guided, vmin=-limit, vmax=limit)
        heatmap_ax = column[row_labels.index("Grad-CAM")]
        alpha = 0.45 if has_images else 1
        _draw_image(heatmap_ax, heatmap, cmap="inferno", vmin=0, vmax=1, alpha=alpha)
        true_name = figure_context.class_names[data["heat_classes"][index]]
        predicted_name = figure_context.class_names[data["heat_called"][index]]
        subtitle = "correct" if predicted_name == true_name else f"predicted {predicted_name}"
        column[0].set_title(f"{true_name}\n{subtitle}", size=8)
    for ax, row_label in zip(axes[::query_count], row_labels, strict=True):
        ax.set_ylabel(row_label)
    caption = f"{figure_context.title}: saliency for the predicted class in the first test episode."
    if not has_images:
        caption += " Set `pictures: true` to add the images and guided Grad-CAM."
    return CaptionedFigure(figure, caption)


def plot_mask_overlays(figure_context: FigureContext) -> CaptionedFigure | None:
    if not (data := _load_figure_arrays(figure_context)):
        return None
    figure, axes = _create_structure_panels(figure_context, data["structures"])
    for index, ax in enumerate(axes):
        placeholder = np.full(data["true"][index].shape, 235)
        _draw_image(ax, data["pixels"][index] if "pixels" in data else placeholder)
        for array_name, color in (("true", COLORS[2]), ("found", COLORS[1])):
            if np.ptp(mask := data[array_name][index].astype(float)):
                ax.contour(mask, [0.5], colors=color, linewidths=1.2)
    return CaptionedFigure(
        figure,
        f"{figure_context.title}: the first test query of each structure, with the ground-truth "
        "contour in green and the predicted contour in orange.",
    )


def plot_deformations(figure_context: FigureContext) -> CaptionedFigure | None:
    if not (data := _load_figure_arrays(figure_context)) or "field" not in data:
        return None
    figure, axes = _create_structure_panels(figure_context, data["structures"])
    for ax, field in zip(axes, data["field"], strict=True):
        lines = np.linspace(0, len(field) - 1, GRID_LINE_COUNT).round().astype(int)
        y, x = np.indices(field.shape[:2]) + len(field) * field.transpose(2, 0, 1)[::-1]
        ax.plot(x[lines].T, y[lines].T, x[:, lines], y[:, lines], color=COLORS[0], lw=0.6)
        ax.set(aspect="equal", xticks=[], yticks=[])
        ax.invert_yaxis()
        ax.spines[:].set_visible(False)
    return CaptionedFigure(
        figure,
        f"{figure_context.title}: the grid of the fixed image, mapped into the moving image.",
    )


def plot_preprocessing(figure_context: FigureContext) -> CaptionedFigure | None:
    if not (artifact_name := figure_context.analysis.record.example):
        return None
    data = SweepRun(figure_context.store).read_arrays(artifact_name)
    figure, axes = create_panels(2, max_columns=2, row_height=2.4, figure_width=5)
    for ax, stage in zip(axes, ("before", "after"), strict=True):
        _draw_image(ax, data[stage])
        ax.set_title(stage)
    return CaptionedFigure(figure, "One test image before and after preprocessing.")


def _create_structure_panels(
    figure_context: FigureContext, labels: np.ndarray
) -> tuple[Figure, list[Axes]]:
    count = len(labels)
    figure, axes = create_panels(
        count, max_columns=4, row_height=2.2, figure_width=0.4 + 2.1 * min(count, 4)
    )
    for ax, label in zip(axes, labels, strict=True):
        ax.set_title(figure_context.class_names[label])
    return figure, axes


def _load_figure_arrays(figure_context: FigureContext) -> dict[str, np.ndarray] | None:
    run = figure_context.primary_cell.find_run_with_tag(FIGURES)
    return figure_context.store.read_arrays(run.run_id, FIGURES) if run else None


def _draw_image(ax: Axes, pixels: np.ndarray, **imshow_options: Any) -> None:
    defaults = {"cmap": "gray", "vmin": 0, "vmax": 255, "interpolation": "none"}
    ax.imshow(pixels.squeeze(), **defaults | imshow_options)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
