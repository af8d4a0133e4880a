"""Converts job results to MLflow runs."""

import io
import json
import platform
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from learners.engine.trainer import History
from learners.trial.fingerprint import describe_parameters
from orchestrator.jobs.base import JobResult
from orchestrator.jobs.grid_trial import GridResult
from orchestrator.jobs.learning import LearningJob
from orchestrator.tracking.records import TunedHyperparameters
from orchestrator.tracking.results_directory import FORMAT
from orchestrator.tracking.run_store import FIGURES, PREDICTIONS, NewRun
from orchestrator.tuning.study import TuningResult

FAILURE_TAG = "failure"
TUNING_RESULT_TAG = "verdict"
TUNED_TAG = "tuned"
UPLOAD_ERROR_TAG = "upload_error"
MAX_ERROR_LENGTH = 2000
RECORDED_LIBRARIES = ("shotsweep", "torch", "timm", "numpy", "ray", "optuna", "mlflow")


def build_study_run(tuned: TunedHyperparameters) -> NewRun:
    return NewRun(
        tuned.study,
        f"best of study {tuned.study[:8]}",
        parameters={"study": tuned.study, **tuned.rates},
        metrics={"validation_score": tuned.validation_score},
        tags={TUNED_TAG: tuned.model_dump_json()},
    )


def build_tuning_run(job: LearningJob, result: JobResult, study_id: str) -> NewRun:
    run = _build_base_run(job, result, {"study": study_id})
    if result.failure:
        return run
    history: History = result.value
    tags = {
        **run.tags,
        TUNING_RESULT_TAG: json.dumps(asdict(TuningResult.from_history(history))),
        "pruned": str(history.pruned),
    }
    return replace(run, curves=history.curves, metrics=_get_training_metrics(history), tags=tags)


def build_grid_run(
    job: LearningJob,
    result: JobResult,
    cell_parameters: Mapping[str, object],
    class_suffixes: Mapping[int, str],
) -> NewRun:
    """`class_suffixes` maps each label to the suffix of its per-class metric names."""
    run = _build_base_run(job, result, cell_parameters)
    if result.failure:
        return run
    grid_result: GridResult = result.value
    trial = grid_result.trial
    tags = {**run.tags, "test_episodes_hash": trial.episodes_hash}
    curves = dict(trial.history.curves)
    if trial.adaptation:
        curves["adaptation_accuracy"] = list(enumerate(trial.adaptation))
        tags["adaptation"] = json.dumps(trial.adaptation)  # Reading a curve costs one request.
    arrays = {name: array for name, array in vars(trial.episodes).items() if array is not None}
    arrays[job.spec.task_definition.scorer.outputs_name] = trial.outputs
    artifacts = {PREDICTIONS: _serialize_arrays(arrays)}
    if grid_result.figure_arrays:
        artifacts[FIGURES] = _serialize_arrays(grid_result.figure_arrays)
        tags[FIGURES] = "stored"
    if grid_result.inspection_error:
        tags["inspection_error"] = grid_result.inspection_error
    metrics = _get_grid_metrics(grid_result, class_suffixes)
    return replace(run, metrics=metrics, curves=curves, tags=tags, artifacts=artifacts)


def _build_base_run(
    job: LearningJob, result: JobResult, extra_parameters: Mapping[str, object]
) -> NewRun:
    tags = {
        "hardware": result.hardware,
        "node": result.node,
        "versions": _format_versions(),
        "execution": result.execution,
        "group_size": str(result.group_size),
    }
    if result.upload_errors:
        tags[UPLOAD_ERROR_TAG] = json.dumps(result.upload_errors)
    artifacts = {}
    if failure := result.failure:
        tags |= {FAILURE_TAG: failure.category, "error": failure.message[:MAX_ERROR_LENGTH]}
        artifacts = {"error.txt": (failure.traceback or failure.message).encode()}
    return NewRun(
        job.id,
        job.name,
        failed=bool(failure),
        seconds=result.seconds,
        parameters={**extra_parameters, **describe_parameters(job.spec), "seed": job.seed},
        tags=tags,
        artifacts=artifacts,
    )


def _get_grid_metrics(result: GridResult, class_suffixes: Mapping[int, str]) -> dict[str, float]:
    trial = result.trial
    metrics = {
        **trial.scores.overall,
        **_get_training_metrics(trial.history),
        **result.operation_metrics,
        "parameters": trial.parameter_count,
        "episodes_tested": len(trial.episodes),
        "train_seconds": trial.train_seconds,
        "test_seconds": trial.test_seconds,
    }
    for label, scores in trial.scores.per_class.items():
        metrics |= {f"{name}/{class_suffixes[label]}": value for name, value in scores.items()}
    return metrics


def _get_training_metrics(history: History) -> dict[str, float]:
    if not history.updates:
        return {}
    return {
        "episodes_trained": history.episodes,
        "clipped_share": history.clipped_updates / history.updates,
    }


def _serialize_arrays(arrays: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, format=FORMAT, **arrays)
    return buffer.getvalue()


@cache
def _format_versions() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in RECORDED_LIBRARIES)
    return f"Python {platform.python_version()}, {libraries}"
