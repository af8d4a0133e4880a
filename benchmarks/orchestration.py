"""Measures the per-trial overhead and driver memory of a frozen grid, and Tune's default overhead.

Usage: python -m benchmarks.orchestration SEEDS, where each seed adds 100 trials.
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
from joblib import cpu_count

from orchestrator.execution.cluster import Cluster
from orchestrator.tracking.results_directory import build_sqlite_uri

SHORT_SETTINGS = {"tune": "null", "train_episodes": 1, "test_episodes": 2}
PEER_TRIAL_COUNT = 10
END_TIMES_QUERY = (
    "SELECT end_time / 1000.0 FROM runs JOIN params USING (run_uuid) WHERE key = 'seed'"
)


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    peak_memory_mb: int


def measure_command(command, **environment):
    start_time = time.perf_counter()
    peak_memory_mb = 0
    arguments = [sys.executable, "-m", "orchestrator", *map(str, command)]
    driver = psutil.Popen(arguments, stdout=subprocess.DEVNULL, env=os.environ | environment)
    while driver.poll() is None:
        peak_memory_mb = max(peak_memory_mb, driver.memory_info().rss >> 20)
        time.sleep(0.02)
    if driver.returncode:
        sys.exit(f"{command} exited with status {driver.returncode}")
    return ResourceUsage(time.perf_counter() - start_time, peak_memory_mb)


def build_frozen_sweep_command(results_path, image_size, settings):
    command = ["sweep", "sweeps/frozen.yaml", "--out", results_path]
    command.append(f"--set=datasets.chest={{kind: phantom, image_size: {image_size}}}")
    return command + [f"--set=experiments.chest.{key}={value}" for key, value in settings.items()]


def measure_trial_overhead(seed_count=10):
    """Return the seconds that orchestration adds to a trial."""
    with tempfile.TemporaryDirectory() as results_path:
        settings = SHORT_SETTINGS | {"seeds": seed_count}
        sweep_command = build_frozen_sweep_command(results_path, 32, settings)
        usage = measure_command(sweep_command)
        table = pd.read_csv(Path(results_path, "report/trials.csv"))
        with closing(sqlite3.connect(Path(results_path, "mlflow.db"))) as connection:
            end_times = pd.Series([row[0] for row in connection.execute(END_TIMES_QUERY)])
        compute_seconds = (table["train_seconds"] + table["test_seconds"]).sum() / cpu_count()
        quintile_times = end_times.quantile([0, 0.2, 0.4, 0.6, 0.8, 1])
        seconds_per_trial = quintile_times.diff().dropna() * 5 / len(end_times)
        overhead = (end_times.max() - end_times.min() - compute_seconds) / len(end_times)
        print(
            f"{len(table):,} short trials: {usage.seconds:.0f} s; "
            f"orchestration {overhead:.3f} s per trial"
        )
        quintiles = ", ".join(f"{seconds:.3f}" for seconds in seconds_per_trial)
        print(f"  seconds per trial, by quintile of the run: {quintiles}")
        print(f"  peak driver memory: {usage.peak_memory_mb} MB")
        for name, command in {
            "aggregate": ["aggregate", results_path],
            "rerun": sweep_command,
            "status": ["status", results_path],
            "register": ["register", results_path, "timed"],
            "--plan": [*sweep_command, "--plan"],
            "--help": ["--help"],
        }.items():
            print(f"  {name}: {measure_command(command).seconds:.2f} s", flush=True)
    return overhead


def measure_default_tune_overhead():
    """Return the seconds of an empty trial with `MLflowLoggerCallback`, after a warm-up."""
    with Cluster() as cluster:  # Starts Ray on loopback and without telemetry.
        cluster.get_resources()
        # Ray must be imported after the cluster sets its environment.
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        os.environ.pop("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", None)
        logger = MLflowLoggerCallback(
            build_sqlite_uri(cluster.temporary_directory / "peer.db"), experiment_name="peer"
        )
        for trial_count in (1, PEER_TRIAL_COUNT):
            start_time = time.perf_counter()
            tune.Tuner(
                lambda config: {"score": 0},
                tune_config=tune.TuneConfig(num_samples=trial_count),
                run_config=tune.RunConfig(
                    storage_path=str(cluster.temporary_directory), callbacks=[logger], verbose=0
                ),
            ).fit()
        return (time.perf_counter() - start_time) / PEER_TRIAL_COUNT


if __name__ == "__main__":
    measure_trial_overhead(int(sys.argv[1]))
