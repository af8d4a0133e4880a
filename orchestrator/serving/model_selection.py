"""Finds the run that contains a requested model."""

from data_prep.errors import InputError
from orchestrator.analysis.ranking import select_primary_cell
from orchestrator.analysis.results import load_results
from orchestrator.tracking.model_registry import resolve_trial_id
from orchestrator.tracking.run_store import MODEL_BYTES_TAG, RunStore, StoredRun


def find_model_run(store: RunStore, trial_id_prefix: str | None) -> StoredRun:
    """Return the run of the given trial, or by default a run of the report's primary cell."""
    if trial_id_prefix:
        runs = {run.key: run for run in store.read_runs("grid") if run.status == "FINISHED"}
        run = runs[resolve_trial_id(trial_id_prefix, runs)]
    else:
        run = _find_primary_run(store)
    if MODEL_BYTES_TAG not in run.tags:
        raise InputError(
            f"the model of trial {run.key} was not saved. "
            f"Rerun the sweep command with --keep {run.key} to retrain and save it."
        )
    return run


def _find_primary_run(store: RunStore) -> StoredRun:
    cells = [
        cell for experiment in load_results(store) if (cell := select_primary_cell(experiment))
    ]
    if len(cells) != 1:
        raise InputError(
            f"there is no default model, because {len(cells)} experiments have results. "
            f"Pass a trial id from {store.directory.report / 'models.csv'} with --trial."
        )
    return cells[0].find_run_with_tag(MODEL_BYTES_TAG) or next(
        iter(cells[0].finished_runs.values())
    )
