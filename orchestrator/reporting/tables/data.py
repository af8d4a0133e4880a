"""Builds the rows of the machine-readable tables, `report/*.csv`."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.analysis.experiment import ExperimentAnalysis
from orchestrator.analysis.results import CellResults
from orchestrator.analysis.statistics import summarize_sample
from orchestrator.tracking.run_store import MODEL_BYTES_TAG

type CsvRow = dict[str, Any]

COST_METRICS = ("parameters", "episodes_trained", "clipped_share", "train_seconds", "test_seconds")


def build_trial_rows(analysis: ExperimentAnalysis) -> Iterator[CsvRow]:
    metrics = (*analysis.record.metrics, *COST_METRICS)
    for cell in analysis.cells:
        for seed, run in cell.runs.items():
            yield {
                "trial_id": run.key,
                **_build_cell_columns(analysis, cell),
                "seed": seed,
                "status": run.status.lower(),
                "test_episodes_hash": run.tags.get("test_episodes_hash"),
                **{metric: run.metrics.get(metric) for metric in metrics},
                **cell.record.marks,
                "error": run.tags.get("error"),
            }


def build_summary_rows(analysis: ExperimentAnalysis) -> Iterator[CsvRow]:
    for cell in analysis.cells:
        row = _build_cell_columns(analysis, cell)
        row["n"] = len(cell.finished_runs)
        row["failed"] = cell.failed_count
        row["pending"] = cell.pending_count
        for metric in analysis.record.metrics:
            summary = cell.summarize_metric(metric)
            row[f"{metric}_mean"] = summary.mean
            row[f"{metric}_std"] = summary.std
            row[f"{metric}_ci_low"] = summary.ci_low
            row[f"{metric}_ci_high"] = summary.ci_high
        if estimates := analysis.estimates.get(cell):
            interval = estimates.primary_score.compute_interval()
            row |= _build_interval_columns(analysis.record.primary_metric, interval)
        row["parameters"] = max(cell.get_values_by_seed("parameters").values(), default=None)
        row["family"] = cell.record.stages["family"]
        yield row | cell.record.marks


def build_class_rows(
    analysis: ExperimentAnalysis, cells: list[CellResults] | None = None
) -> Iterator[CsvRow]:
    """Yield one row per class for each of `cells`, which defaults to all cells."""
    metrics = analysis.record.class_metrics
    for cell in analysis.cells if cells is None else cells:
        for class_key, class_name in analysis.record.classes.items():
            if seed_count := len(cell.get_values_by_seed(f"{metrics[0]}/{class_key}")):
                row = _build_cell_columns(analysis, cell) | {"class": class_name, "n": seed_count}
                row["novel"] = class_name in analysis.record.novel
                for metric in metrics:
                    values = cell.get_values_by_seed(f"{metric}/{class_key}").values()
                    row |= _build_mean_std_columns(metric, values)
                yield row | cell.record.marks


def build_adaptation_rows(analysis: ExperimentAnalysis) -> Iterator[CsvRow]:
    for cell in analysis.cells:
        runs = cell.finished_runs.values()
        curves = [json.loads(run.tags.get("adaptation", "[]")) for run in runs]
        for step, accuracies in enumerate(zip(*curves, strict=True)):
            row = _build_cell_columns(analysis, cell) | {"step": step, "n": len(accuracies)}
            yield row | _build_mean_std_columns("accuracy", accuracies) | cell.record.marks


def build_baseline_rows(analysis: ExperimentAnalysis) -> Iterator[CsvRow]:
    for cell, estimates in analysis.estimates.items():
        for baseline in estimates.episode_statistics.baselines:
            margin = estimates.main_metric_score - baseline.recall
            yield {
                **_build_cell_columns(analysis, cell),
                "baseline": baseline.name,
                "n": len(baseline.seed_recalls),
                **_build_mean_std_columns("recall", baseline.seed_recalls),
                "margin": margin.value,
                **_build_interval_columns("margin", margin.compute_interval()),
                **cell.record.marks,
            }


def build_subgroup_rows(analysis: ExperimentAnalysis) -> Iterator[CsvRow]:
    main_metric = analysis.record.scorer.main_metric
    for cell, estimates in analysis.estimates.items():
        for subgroup in estimates.subgroups:
            yield {
                **_build_cell_columns(analysis, cell),
                "column": subgroup.column,
                "value": subgroup.value,
                "images": subgroup.image_count,
                "patients": subgroup.patient_count,
                "classes": subgroup.class_count,
                main_metric: subgroup.mean_score,
                **_build_interval_columns(main_metric, subgroup.interval),
                **cell.record.marks,
            }


def build_clinical_rows(analysis: ExperimentAnalysis) -> Iterator[CsvRow]:
    if not (operating_point := analysis.record.clinical):
        return
    for cell, estimates in analysis.estimates.items():
        row = _build_cell_columns(analysis, cell)
        row["n"] = len(cell.finished_runs)
        row["set_specificity"] = operating_point.specificity
        row["prevalence"] = operating_point.prevalence
        for metric, values in estimates.clinical_metrics.items():
            row |= _build_mean_std_columns(metric, values)
        yield row | cell.record.marks


def build_model_rows(analysis: ExperimentAnalysis) -> Iterator[CsvRow]:
    for cell in analysis.cells:
        for seed, run in cell.finished_runs.items():
            if byte_count := run.tags.get(MODEL_BYTES_TAG):
                yield {
                    "trial_id": run.key,
                    **_build_cell_columns(analysis, cell),
                    "seed": seed,
                    "bytes": byte_count,
                    "run_id": run.run_id,
                }


def build_hyperparameter_rows(analysis: ExperimentAnalysis) -> Iterator[CsvRow]:
    """Yield one row per study and hyperparameter. Axes that vary within a study are empty."""
    cells_by_study: dict[str, list[CellResults]] = {}
    for cell in analysis.cells:
        if cell.record.tuned:
            cells_by_study.setdefault(cell.record.tuned.study, []).append(cell)
    for cells in cells_by_study.values():
        row = _build_cell_columns(analysis, cells[0])
        for axis in analysis.record.axes:
            if any(cell.record.coordinates[axis] != row[axis] for cell in cells):
                row[axis] = None
        tuned = cells[0].record.tuned
        assert tuned
        for name, value in tuned.rates.items():
            yield row | {
                "rate": name,
                "value": value,
                "at_edge": name in tuned.at_edge,
                "validation_score": tuned.validation_score,
                "study": tuned.study,
            }


@dataclass(frozen=True)
class DataTable:
    """One CSV file. The listed columns are written even if there are no rows."""

    file_name: str
    build_rows: Callable[[ExperimentAnalysis], Iterable[CsvRow]]
    columns_before_axes: tuple[str, ...]
    columns_after_axes: tuple[str, ...]


DATA_TABLES = (
    DataTable("trials.csv", build_trial_rows, ("trial_id", "experiment"), ("seed", "status")),
    DataTable("summary.csv", build_summary_rows, ("experiment",), ("n",)),
    DataTable(
        "wilcoxon.csv",
        lambda analysis: analysis.comparison_rows,
        ("experiment", "axis", "a", "b"),
        ("metric", "n", "mean_difference", "p_greater", "p_two_sided", "p_holm", "family_size"),
    ),
    DataTable("per_class.csv", build_class_rows, ("experiment",), ("class", "n")),
    DataTable("adaptation.csv", build_adaptation_rows, ("experiment",), ("step", "n")),
    DataTable("baselines.csv", build_baseline_rows, ("experiment",), ("baseline", "n")),
    DataTable("subgroups.csv", build_subgroup_rows, ("experiment",), ("column", "value")),
    DataTable("clinical.csv", build_clinical_rows, ("experiment",), ("n",)),
    DataTable("models.csv", build_model_rows, ("trial_id", "experiment"), ("seed", "bytes")),
    DataTable(
        "tuned_rates.csv", build_hyperparameter_rows, ("experiment",), ("rate", "value", "at_edge")
    ),
)


def _build_cell_columns(analysis: ExperimentAnalysis, cell: CellResults) -> CsvRow:
    return {"experiment": analysis.name, **cell.record.coordinates}


def _build_mean_std_columns(metric: str, values: Iterable[float]) -> CsvRow:
    summary = summarize_sample(list(values))
    return {f"{metric}_mean": summary.mean, f"{metric}_std": summary.std}


def _build_interval_columns(metric: str, interval: tuple[float, float]) -> CsvRow:
    low, high = np.clip(interval, -1, 1).tolist()
    return {f"{metric}_patients_low": low, f"{metric}_patients_high": high}
