"""Saved models in MLflow's model format, and their registered versions."""

import json
import platform
from collections.abc import Iterable
from pathlib import Path

from data_prep.errors import InputError, format_suggestion
from orchestrator.tracking.run_store import RunStore

MODEL_DIRECTORY = "model"
WEIGHTS_FILE = "model.safetensors"
MODEL_WEIGHTS = f"{MODEL_DIRECTORY}/{WEIGHTS_FILE}"
MAX_REGISTERED_MODELS = 1000  # The largest page that MLflow returns.


def build_model_artifacts(weights_path: Path) -> dict[str, bytes | Path]:
    flavor = {
        "loader_module": "orchestrator.serving.pyfunc",
        "data": WEIGHTS_FILE,
        "python_version": platform.python_version(),
    }
    mlmodel = json.dumps({"flavors": {"python_function": flavor}})  # JSON is valid YAML.
    return {MODEL_WEIGHTS: weights_path, f"{MODEL_DIRECTORY}/MLmodel": mlmodel.encode()}


def resolve_trial_id(prefix: str, trial_ids: Iterable[str | None]) -> str:
    """Return the only trial id that starts with `prefix`."""
    normalized = prefix.strip().casefold()
    matches = {trial_id for trial_id in trial_ids if trial_id and trial_id.startswith(normalized)}
    if len(matches) != 1:
        raise InputError(
            f"the trial id prefix {prefix!r} matches {len(matches):,} of the sweep's trials, but "
            "must match exactly one. Copy a `trial_id` from report/trials.csv."
        )
    return matches.pop()


def create_model_version(store: RunStore, run_id: str, name: str) -> str:
    """Register the model of `run_id` as `name`, and return the new version number."""
    from mlflow.exceptions import MlflowException  # Slow to import.

    try:
        if name not in _list_registered_names(store):
            store.client.create_registered_model(name)
        source = f"{store.client.get_run(run_id).info.artifact_uri}/{MODEL_DIRECTORY}"
        return str(store.client.create_model_version(name, source, run_id).version)
    except MlflowException as error:
        raise InputError(f"the model cannot be registered as {name!r}: {error.message}") from error


def find_registered_run(store: RunStore, reference: str) -> str:
    """Return the run id of `NAME/VERSION`, or of the latest version of `NAME`."""
    name, _, requested_version = reference.partition("/")
    if name not in (names := _list_registered_names(store)):
        hint = format_suggestion(name, names) if names else "Run `shotsweep register` first."
        raise InputError(f"no model is registered as {name!r}. {hint}")
    run_ids = {
        int(model.version): model.run_id
        for model in store.client.search_model_versions()
        if model.name == name and requested_version in ("", str(model.version))
    }
    if not run_ids:
        raise InputError(
            f"the registered model {name!r} has no version {requested_version}. "
            "Omit the version to use the latest one."
        )
    return str(run_ids[max(run_ids)])


def _list_registered_names(store: RunStore) -> list[str]:
    models = store.client.search_registered_models(max_results=MAX_REGISTERED_MODELS)
    return [model.name for model in models]
