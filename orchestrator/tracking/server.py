"""Serves a results directory in the unmodified MLflow UI."""

import os
import socket
import sys
from typing import NoReturn

from data_prep.errors import InputError
from orchestrator.tracking.results_directory import ResultsDirectory, build_sqlite_uri
from orchestrator.tracking.run_store import RunStore

LOOPBACK = "127.0.0.1"


def build_ui_url(directory: ResultsDirectory, port: int) -> str:
    """Return the URL of the trial list: on the tracking server if one is set, else on `port`."""
    experiment_id = RunStore(directory).get_experiment_id("grid") or "0"
    base_url = (directory.metadata.tracking_uri or f"http://{LOOPBACK}:{port}").rstrip("/")
    return f"{base_url}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def check_port_available(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on port {port}: {error}. Set another --port.") from error


def exec_server(directory: ResultsDirectory, port: int) -> NoReturn:
    """Replace this process with an MLflow server on loopback."""
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers=1"]
    command += [f"--host={LOOPBACK}", f"--port={port}"]
    command += [f"--backend-store-uri={build_sqlite_uri(directory.database)}"]
    command += ["--no-serve-artifacts", f"--default-artifact-root={directory.artifacts.as_uri()}"]
    os.execv(sys.executable, command)
