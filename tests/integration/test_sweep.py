"""A small sweep with real Ray, Optuna and MLflow: its results, interruptions and resumption."""

import io
import ipaddress
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import redirect_stderr, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optuna
import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient

from data_prep.progress import ignore_progress
from data_prep.readers.phantom import Phantom
from orchestrator.cli.main import main
from orchestrator.telemetry import TELEMETRY_OPT_OUTS
from orchestrator.tracking.results_directory import ResultsDirectory, build_sqlite_uri
from orchestrator.tracking.run_store import DIRECTORY_TAG, KEY_TAG, RunStore
from tests.builders import read_csv_rows
from tests.commands import (
    count_finished_runs,
    fetch_url,
    find_free_port,
    is_running,
    read_run_statuses,
    read_trial_rows,
    start_command,
    terminate_on_exit,
    wait_for_exit,
    wait_until,
)

SWEEP = """
name: small
datasets:
  chest: {{kind: chestxray14, root: '{root}', image_size: 32}}
experiments:
  chest:
    dataset: chest
    backbone: conv4
    learner: [protonet, maml]
    shots: [1, 2]
    seeds: 2
    frozen: true
    train_episodes: 400
    test_episodes: 20
    tune: {{trials: 6, round_size: 3, episodes: 20}}
"""
HEAD_PROGRAM = """
import sys
from pathlib import Path

from orchestrator.execution.cluster import Cluster
from orchestrator.storage import driver_actor
from orchestrator.storage.base import ArtifactKey
from orchestrator.storage.job_storage import JobStorage

with Cluster() as cluster:
    address = cluster.ray.get_runtime_context().gcs_address
    driver_actor.CHUNK_BYTES = 2
    storage = JobStorage(driver_actor.DriverActorStore(Path(sys.argv[1])))
    checkpoint_store = storage.get_checkpoint_store("id")
    checkpoint_store.write(b"state")
    assert checkpoint_store.read() == b"state"
    storage.upload_artifact(ArtifactKey("model", "id/model"), b"weights")  # `id` is a file.
    assert list(storage.upload_errors) == ["model"]
    print(address, flush=True)
    sys.stdin.read()
"""
UNTUNED_PROTONET = ["--set", "experiments.chest.learner=protonet"]


def find_descendants(driver, command_prefix):
    matches = []
    for child in driver.children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(child.cmdline()).startswith(command_prefix):
                matches.append(child)
    return matches


def inspect_network_settings(driver):
    """Return the TCP addresses of the driver's processes, and the environments of Ray's servers."""
    addresses = set()
    environments = {}
    for process in [driver, *driver.children(recursive=True)]:
        with suppress(psutil.Error):
            for connection in process.net_connections("tcp"):
                addresses |= {end.ip for end in (connection.laddr, connection.raddr) if end}
            if process.name() in ("raylet", "gcs_server"):
                environment = process.environ()
                config_path = Path(environment["HOME"], "ray_bootstrap_config.yaml")
                environment["cluster file"] = config_path.read_text()
                environments[process.name()] = environment
    return addresses, environments


@pytest.fixture(scope="module")
def completed_sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    Phantom(image_size=256, patients=420).write_dataset(directory / "xrays", ignore_progress)
    file = directory / "small.yaml"
    file.write_text(SWEEP.format(root=directory / "xrays"))
    out = directory / "results"
    driver = start_command("sweep", file, "--out", out)
    wait_until(lambda: read_run_statuses(out, "small (tuning)"), driver)
    addresses, server_environments = inspect_network_settings(driver)
    with redirect_stderr(io.StringIO()) as second_stderr:
        second_status = main(["sweep", str(file), "--out", str(out)])
    return SimpleNamespace(
        directory=directory,
        file=file,
        out=out,
        output=wait_for_exit(driver),
        addresses=addresses,
        server_environments=server_environments,
        second_status=second_status,
        second_stderr=second_stderr.getvalue(),
    )


def test_sweep_writes_its_tables(completed_sweep):
    rows = read_trial_rows(completed_sweep.out)
    assert [(row["learner"], row["shots"], row["seed"], row["status"]) for row in rows] == [
        (learner, shots, seed, "finished")
        for learner in ("protonet", "maml")
        for shots in "12"
        for seed in "01"
    ]
    hashes = [row["test_episodes_hash"] for row in rows]
    assert hashes[:4] == hashes[4:]
    assert len(set(hashes)) == 4
    cell = read_csv_rows(completed_sweep.out / "report/summary.csv")[0]
    recalls = [float(row["recall"]) for row in rows[:2]]
    assert float(cell["recall_std"]) == pytest.approx(np.std(recalls, ddof=1))
    assert f"{100 * np.mean(recalls):.1f} ±" in completed_sweep.output
    ui_command = shlex.split(completed_sweep.output.partition("Browse the runs: ")[2])
    assert "--port" in subprocess.check_output([*ui_command, "--help"], text=True)
    classes = {row["class"] for row in read_csv_rows(completed_sweep.out / "report/per_class.csv")}
    assert classes == {"Edema", "Hernia", "Pneumonia"}


def test_grid_trials_use_the_best_hyperparameters_of_their_shared_study(completed_sweep):
    storage = build_sqlite_uri(completed_sweep.out / "optuna.db")
    study = optuna.load_study(study_name=None, storage=storage)
    assert len(study.trials) == 6
    client = MlflowClient(build_sqlite_uri(completed_sweep.out / "mlflow.db"))
    experiment = client.get_experiment_by_name("small").experiment_id
    runs = client.search_runs([experiment], "params.learner = 'maml'")
    assert len(runs) == 4
    for run in runs:
        hyperparameters = {name: float(run.data.params[name]) for name in ("inner_lr", "outer_lr")}
        assert hyperparameters == pytest.approx(study.best_params, rel=0.005)
        assert len(client.get_metric_history(run.info.run_id, "train_loss")) == 20
        assert "torch" in run.data.tags["versions"]
        assert "CPU" in run.data.tags["hardware"]


def test_stored_predictions_match_the_reported_recall_and_are_patient_disjoint(completed_sweep):
    store = RunStore(ResultsDirectory.open(completed_sweep.out))
    (table,) = map(
        pd.read_csv, completed_sweep.out.glob("artifacts/sweep/*/artifacts/dataset-*.csv")
    )
    patient_ids = table.set_index("row")["patient"]
    for run in store.read_runs("grid"):
        stored = np.load(
            completed_sweep.out / f"artifacts/grid/{run.run_id}/artifacts/predictions.npz"
        )
        is_correct = stored["logits"].argmax(-1) == stored["answers"]
        assert is_correct.mean() == pytest.approx(run.metrics["recall"])
        for support, query in zip(stored["support"], stored["query"], strict=True):
            assert not set(patient_ids[support.ravel()]) & set(patient_ids[query])


def test_results_contain_no_image_file_name(completed_sweep):
    for path in completed_sweep.out.rglob("*"):
        assert path.is_dir() or not re.search(rb"\d{8}_\d{3}|xrays", path.read_bytes())


def test_local_sweep_uses_only_loopback_by_default(completed_sweep):
    assert completed_sweep.addresses
    for address in map(ipaddress.ip_address, completed_sweep.addresses):
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback
    assert set(completed_sweep.server_environments) == {"raylet", "gcs_server"}
    for environment in completed_sweep.server_environments.values():
        assert environment.items() >= TELEMETRY_OPT_OUTS.items()
        assert environment["HOME"] != str(Path.home())
        assert environment["cluster file"] == "{}\n"
        assert environment["RAY_AUTH_MODE"] == "token"


def test_second_sweep_is_rejected_while_the_directory_is_locked(completed_sweep):
    assert completed_sweep.second_status == 2
    assert f"another sweep is running in {completed_sweep.out}." in completed_sweep.second_stderr


def test_rule_4_concurrent_groups_do_not_change_results(completed_sweep, tmp_path):
    out = tmp_path / "results"
    arguments = [completed_sweep.file, "--out", out, "--set=group_size=3"]
    wait_for_exit(start_command("sweep", *arguments, LOKY_MAX_CPU_COUNT="1"))
    assert read_trial_rows(out) == read_trial_rows(completed_sweep.out)
    store = RunStore(ResultsDirectory.open(out))
    assert {run.tags["execution"] for run in store.read_runs("grid")} == {"eager"}
    assert "2" in {run.tags["group_size"] for run in store.read_runs("grid")}
    assert "3" in {run.tags.get("group_size") for run in store.read_runs("tuning")}


def test_rule_4_kills_and_fewer_workers_do_not_change_results(completed_sweep, tmp_path):
    out = tmp_path / "results"
    cache = tmp_path / "cache"

    def start_sweep(**environment):
        return start_command(
            "sweep", completed_sweep.file, "--out", out, SHOTSWEEP_CACHE=str(cache), **environment
        )

    def interrupt_sweep(driver, condition, send_signal):
        wait_until(condition, driver)
        descendants = driver.children(recursive=True)
        send_signal(driver)
        driver.wait()
        wait_until(lambda: not any(map(is_running, descendants)), timeout=5)
        return driver

    interrupt_sweep(
        start_sweep(), lambda: list(cache.glob("images/*.chunks/[0-9]*")), psutil.Popen.kill
    )
    assert not list(cache.glob("images/*.npy"))
    one_worker = {"LOKY_MAX_CPU_COUNT": "1"}
    interrupt_sweep(
        start_sweep(**one_worker),
        lambda: count_finished_runs(out, "small (tuning)"),
        psutil.Popen.kill,
    )
    assert count_finished_runs(out, "small (tuning)") < 6
    stopped = interrupt_sweep(
        start_sweep(**one_worker),
        lambda: count_finished_runs(out, "small (tuning)") >= 4,
        lambda driver: os.killpg(driver.pid, signal.SIGINT),
    )
    wait_for_exit(stopped, status=130)
    interrupt_sweep(
        start_sweep(**one_worker),
        lambda: (
            count_finished_runs(out, "small (tuning)") == 7
            and count_finished_runs(out, "small") >= 5
        ),
        psutil.Popen.kill,
    )
    assert count_finished_runs(out, "small") < 8

    store = RunStore(ResultsDirectory.open(out))
    tags = {
        KEY_TAG: read_trial_rows(completed_sweep.out)[-1]["trial_id"],
        DIRECTORY_TAG: store.directory.metadata.id,
    }
    # A kill during `write_run` leaves such an incomplete run.
    store.client.create_run(store.get_experiment_id("grid"), tags=tags)
    driver = start_sweep()
    wait_until(lambda: find_descendants(driver, "ray::_Worker.train"), driver)[0].kill()
    wait_for_exit(driver)
    assert read_trial_rows(out) == read_trial_rows(completed_sweep.out)
    for experiment in ("small", "small (tuning)"):
        assert read_run_statuses(out, experiment) == read_run_statuses(
            completed_sweep.out, experiment
        )


def test_moved_directory_resumes_and_runs_only_new_or_changed_trials(completed_sweep, tmp_path):
    out = shutil.copytree(completed_sweep.out, tmp_path / "a b%20?#é")
    shutil.rmtree(out / "report")
    hidden = completed_sweep.out.rename(completed_sweep.directory / "hidden")
    try:
        assert main(["aggregate", str(out)]) == 0
        assert read_trial_rows(out) == read_trial_rows(hidden)
        assert main(["sweep", str(completed_sweep.file), "--out", str(out)]) == 0
        assert len(read_run_statuses(out, "small")) == 8

        overrides = ["experiments.chest.seeds=3", "experiments.chest.distance=cosine"]
        options = [f"--set={override}" for override in overrides]
        wait_for_exit(start_command("sweep", completed_sweep.file, "--out", out, *options))
        assert not completed_sweep.out.exists()
    finally:
        hidden.rename(completed_sweep.out)
    original_ids = {row["trial_id"] for row in read_trial_rows(completed_sweep.out)}
    reused = [
        (row["learner"], row["seed"])
        for row in read_trial_rows(out)
        if row["trial_id"] in original_ids
    ]
    assert reused == [("maml", "0"), ("maml", "1")] * 2
    assert len(read_run_statuses(out, "small")) == 8 + 6 + 2
    assert read_run_statuses(out, "small (tuning)") == read_run_statuses(
        completed_sweep.out, "small (tuning)"
    )
    assert [row["n"] for row in read_csv_rows(out / "report/summary.csv")] == ["3"] * 4


def test_sweep_continues_after_a_server_outage_and_a_failed_trial(
    completed_sweep, tmp_path, capsys
):
    served = shutil.copytree(completed_sweep.out, tmp_path / "served")
    port = find_free_port()
    uri = f"http://127.0.0.1:{port}"
    out = tmp_path / "results"
    overrides = {
        "name": "remote",
        "tracking_uri": uri,
        "experiments.chest.learner": "relationnet",
        "experiments.chest.shots": "1",
        "experiments.chest.train_episodes": "5",
        "experiments.chest.optimizer": "sgd",
        "experiments.chest.outer_lr": "[1e-3, 1e38]",
    }
    options = [f"--set={key}={value}" for key, value in overrides.items()]
    with terminate_on_exit(start_command("ui", served, "--port", port)) as server:
        query = "api/2.0/mlflow/experiments/get-by-name?experiment_name=small"
        assert json.loads(wait_until(lambda: fetch_url(f"{uri}/{query}"), server))["experiment"]
        driver = start_command("sweep", completed_sweep.file, "--out", out, *options)
        wait_until((out / "activity.json").exists, driver)
    assert any("does not answer. Waiting" in line for line in driver.stdout)
    with terminate_on_exit(start_command("ui", served, "--port", port)):
        assert "(2 failed)" in wait_for_exit(driver, status=1)
        assert main(["status", str(out)]) == 0
    assert (
        "2 done, 2 failed, 0 pending\n  2 failed: the loss is not finite" in capsys.readouterr().out
    )
    assert not (out / "mlflow.db").exists()
    assert (
        sorted(status for _, status in read_run_statuses(served, "remote"))
        == ["FAILED"] * 2 + ["FINISHED"] * 2
    )
    assert [row["status"] for row in read_trial_rows(out)] == ["finished"] * 2 + ["failed"] * 2
    assert "not finite" in read_trial_rows(out)[-1]["error"]
    cells = read_csv_rows(out / "report/summary.csv")
    assert [(cell["n"], cell["failed"], bool(cell["recall_mean"])) for cell in cells] == [
        ("2", "0", True),
        ("0", "2", False),
    ]


def test_sweep_joins_a_running_cluster_without_a_shared_cache(completed_sweep, tmp_path):
    shared_environment = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64}
    head = psutil.Popen(
        [sys.executable, "-c", HEAD_PROGRAM, tmp_path / "checkpoints"],
        env=os.environ | shared_environment | {"SHOTSWEEP_CACHE": str(tmp_path / "node")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        shared_environment |= {"RAY_ADDRESS": head.stdout.readline().strip()}
        assert shared_environment["RAY_ADDRESS"], "the head program failed"
        shared_environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        out = tmp_path / "results"
        wait_for_exit(
            start_command(
                "sweep", completed_sweep.file, "--out", out, *UNTUNED_PROTONET, **shared_environment
            )
        )
    finally:
        head.communicate()
    assert read_trial_rows(out) == read_trial_rows(completed_sweep.out)[:4]
    assert (tmp_path / "checkpoints/id").read_bytes() == b"state"
    assert len(list(tmp_path.glob("node/features/*.npy"))) == 1


def test_probe_estimates_core_hours_and_stores_nothing(completed_sweep, tmp_path):
    output = wait_for_exit(
        start_command("sweep", completed_sweep.file, "--out", tmp_path / "results", "--probe")
    )
    for phase in ("trials", "tuning, before pruning"):
        assert float(re.search(rf"chest {phase}: (\S+) core-hours", output)[1]) > 0
    assert not list(tmp_path.iterdir())
