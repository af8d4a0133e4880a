"""Runs a sweep from Python and returns its tables."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep.errors import InputError
from orchestrator.cli.result import ExitStatus, read_result

TEXT_COLUMNS = ("trial_id", "experiment", "class", "test_episodes_hash", "study", "run_id")

__all__ = ["InputError", "read_tables", "run_sweep"]


def run_sweep(
    sweep: Path | str | Mapping[str, Any],
    out: Path | str,
    *,
    changes: Mapping[str, Any] | None = None,
    only: Sequence[str] = (),
) -> dict[str, pd.DataFrame]:
    """Run or resume a sweep, and return its tables. Failed trials are listed there, not raised.

    The sweep runs in a subprocess, so that Ray starts on loopback and without telemetry
    regardless of what the caller has imported.

    Args:
        sweep: The path of a sweep file, or a mapping with the same keys.
        out: The results directory.
        changes: Overrides by dotted key, like `--set`.
        only: The experiments to run. Default: all.

    Raises:
        InputError: The input is invalid, or the file system is full or read-only.
        RuntimeError: The subprocess crashed or was interrupted.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        if isinstance(sweep, Mapping):
            sweep_path = Path(temporary_directory, "sweep.yaml")
            sweep_path.write_text(_dump_yaml(dict(sweep)), encoding="utf-8")
        else:
            sweep_path = Path(sweep).absolute()
        result_path = Path(temporary_directory, "result.json")
        command = [sys.executable, "-P", "-m", "orchestrator", f"--result-file={result_path}"]
        command += ["sweep", str(sweep_path), f"--out={out}"]
        command += [f"--set={key}={_dump_yaml(value)}" for key, value in (changes or {}).items()]
        command += [f"--only={name}" for name in only]
        process = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
        result = read_result(result_path)
    if process.returncode == ExitStatus.INVALID_INPUT:
        # A full disk can prevent the result file from being written.
        raise InputError(result.error if result else process.stderr.strip())
    # An uncaught exception also exits with status 1, but writes no result file.
    has_failed_trials = result is not None and process.returncode == ExitStatus.TRIALS_FAILED
    if process.returncode != ExitStatus.SUCCESS and not has_failed_trials:
        raise RuntimeError(f"the sweep exited with status {process.returncode}:\n{process.stderr}")
    return read_tables(out)


def read_tables(folder: Path | str) -> dict[str, pd.DataFrame]:
    """Return the tables of a results directory by name: `trials`, `summary`, `wilcoxon` etc."""
    if not (paths := sorted(Path(folder).expanduser().glob("report/*.csv"))):
        raise InputError(
            f"{folder} contains no report. Run `shotsweep sweep` or `shotsweep aggregate` first."
        )
    return {path.stem: _read_table(path) for path in paths}


def _read_table(path: Path) -> pd.DataFrame:
    table = pd.read_csv(
        path, keep_default_na=False, na_values=[""], dtype=dict.fromkeys(TEXT_COLUMNS, str)
    )
    # The CSV writer escapes text that a spreadsheet would evaluate as a formula.
    return table.replace(r"^'(?=[=+@-])", "", regex=True)


def _dump_yaml(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)  # JSON is a subset of YAML 1.2.
