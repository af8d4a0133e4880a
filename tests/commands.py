"""Runs the commands in subprocesses, and reads their results."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager, suppress

import psutil

from orchestrator.telemetry import TELEMETRY_OPT_OUTS
from tests.builders import read_csv_rows

TIMING_COLUMNS = ("train_seconds", "test_seconds")


def start_command(command, *arguments, **environment):
    """Start a command without the network settings that it must set itself."""
    inherited = {
        name: value for name, value in os.environ.items() if name not in TELEMETRY_OPT_OUTS
    }
    inherited.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
    return psutil.Popen(
        [sys.executable, "-m", f"orchestrator.{command}", *map(str, arguments)],
        env=inherited | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for_exit(process, status=0):
    """Assert the exit status, and return the output."""
    output = process.communicate(timeout=400)[0]
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def wait_until(condition, process=None, timeout=240):
    """Return the first true result of `condition`. Fail if `process` exits before that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, f"the condition is false after {timeout} seconds"
        time.sleep(0.05)
    return result


def is_running(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def read_run_statuses(directory, experiment):
    """Return the (trial id, status) of each active run, independently of the code under test."""
    if not (directory / "mlflow.db").exists():
        return []
    with closing(sqlite3.connect(directory / "mlflow.db", timeout=60)) as database:
        return database.execute(
            "SELECT value, status FROM runs JOIN tags USING (run_uuid) JOIN experiments e "
            "USING (experiment_id) WHERE key = 'shotsweep.id' AND e.name = ? "
            "AND runs.lifecycle_stage = 'active' ORDER BY value",
            [experiment],
        ).fetchall()


def count_finished_runs(directory, experiment):
    return sum(status == "FINISHED" for _, status in read_run_statuses(directory, experiment))


def read_trial_rows(directory):
    """Return the rows of trials.csv without the columns that vary between runs."""
    rows = read_csv_rows(directory / "report/trials.csv")
    return [{key: value for key, value in row.items() if key not in TIMING_COLUMNS} for row in rows]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch_url(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5) as response:
        return response.read()
    return None


@contextmanager
def terminate_on_exit(process):
    try:
        yield process
    finally:
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                member.kill()
        process.communicate()
