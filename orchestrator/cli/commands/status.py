"""The status command: prints trial counts, errors and the remaining time."""

import time
from argparse import Namespace
from collections import Counter
from datetime import timedelta
from pathlib import Path

from data_prep.errors import format_item_list
from orchestrator.analysis.results import ExperimentResults, load_results
from orchestrator.cli.result import ExitStatus
from orchestrator.console import console
from orchestrator.tracking.heartbeat import read_heartbeat
from orchestrator.tracking.results_directory import ResultsDirectory
from orchestrator.tracking.run_store import RunStore


def run_command(options: Namespace) -> ExitStatus:
    directory = ResultsDirectory.open(options.directory)
    for experiment in load_results(RunStore(directory)):
        _print_trial_counts(experiment)
    _print_heartbeat(directory.path)
    return ExitStatus.SUCCESS


def _print_trial_counts(experiment: ExperimentResults) -> None:
    cells = experiment.cells
    console.print(
        f"{experiment.name}: {sum(len(cell.finished_runs) for cell in cells):,} done, "
        f"{sum(cell.failed_count for cell in cells):,} failed, "
        f"{sum(cell.pending_count for cell in cells):,} pending"
    )
    runs = (run for cell in cells for run in cell.runs.values())
    error_counts = Counter(run.tags["error"] for run in runs if "error" in run.tags)
    for message, count in error_counts.most_common():
        console.print(f"  {count:,} failed: {message}")


def _print_heartbeat(results_path: Path) -> None:
    heartbeat = read_heartbeat(results_path)
    if heartbeat is None:
        console.print("No sweep is running in this directory on this machine.")
        return
    console.print(f"Running as process {heartbeat.process}:{format_item_list(heartbeat.running)}")
    seconds = max(heartbeat.ends_at - time.time(), 0) if heartbeat.ends_at else None
    estimate = f"about {timedelta(seconds=round(seconds))}" if seconds else "unknown"
    console.print(f"Remaining time: {estimate}")
