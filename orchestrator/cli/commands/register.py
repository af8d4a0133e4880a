"""The register command: adds a saved model to the MLflow model registry."""

from argparse import Namespace

from orchestrator.cli.result import ExitStatus
from orchestrator.console import console
from orchestrator.serving.model_selection import find_model_run
from orchestrator.tracking.model_registry import create_model_version
from orchestrator.tracking.results_directory import ResultsDirectory
from orchestrator.tracking.run_store import RunStore


def run_command(options: Namespace) -> ExitStatus:
    store = RunStore(ResultsDirectory.open(options.directory))
    run = find_model_run(store, options.trial)
    version = create_model_version(store, run.run_id, options.name)
    console.print(f"Registered trial {run.key} as {options.name}/{version}.")
    return ExitStatus.SUCCESS
