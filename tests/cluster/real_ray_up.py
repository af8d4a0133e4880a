"""A real `ray up` of the shipped ssh file. `make cluster-test` runs it; it needs root."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from orchestrator.cli.main import main
from orchestrator.tracking.results_directory import ResultsDirectory
from orchestrator.tracking.run_store import RunStore
from tests.builders import REPOSITORY
from tests.cluster.namespace_cluster import (
    FIRST_WORKER,
    HEAD,
    SECOND_WORKER,
    NamespaceCluster,
    run_shell,
)
from tests.commands import (
    count_finished_runs,
    read_run_statuses,
    read_trial_rows,
    start_command,
    wait_for_exit,
    wait_until,
)

SWEEP = """
name: distributed
group_size: 2
datasets:
  chest: {kind: phantom, image_size: 32, patients: 280}
experiments:
  chest: {dataset: chest, backbone: conv4, learner: protonet, shots: 2, queries: 4, seeds: 16,
          train_episodes: 200, test_episodes: 50}
"""
SWEEP_COMMAND = "python -m orchestrator.sweep sweep.yaml"


@pytest.fixture
def cluster(tmp_path):
    cluster = NamespaceCluster(tmp_path)
    yield cluster
    for address in list(cluster.machines):
        cluster.power_off(address)


def run_ray_command(cluster, *arguments):
    config = YAML(typ="safe").load(REPOSITORY / "cluster/ssh.yaml")
    config["provider"] |= {"head_ip": HEAD, "worker_ips": [FIRST_WORKER, SECOND_WORKER]}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(cluster.key)}
    config["head_start_ray_commands"][-1] += " --num-cpus=0 --object-store-memory=100000000"
    config["worker_start_ray_commands"][-1] += (
        " --num-cpus=2 --num-gpus=1 --object-store-memory=100000000"
    )
    (cluster.directory / "cluster.yaml").write_text(json.dumps(config))
    client_environment = {"HOME": str(cluster.directory), "RAY_TMPDIR": str(cluster.directory)}
    command = [
        Path(sys.executable).with_name("ray"),
        arguments[0],
        cluster.directory / "cluster.yaml",
    ]
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    subprocess.run(
        [*command, *arguments[1:]],
        env=environment | client_environment,
        cwd=REPOSITORY,
        stdin=subprocess.DEVNULL,
        check=True,
    )


def test_cluster_results_equal_local_results_after_disk_driver_and_node_failures(cluster, tmp_path):
    project = cluster.get_home(HEAD) / "shotsweep"
    (project / "sweep.yaml").write_text(SWEEP)
    (project / "runs").mkdir()
    run_shell(f"mount -t tmpfs -o size=20m tmpfs '{project}/runs'")
    out = project / "runs/distributed"
    local_sweep = start_command(
        "sweep", project / "sweep.yaml", "--out", tmp_path / "local", "--set=group_size=1"
    )
    cluster.power_on(HEAD)
    cluster.power_on(FIRST_WORKER)
    run_ray_command(cluster, "up", "--yes", "--no-config-cache", "--disable-usage-stats")
    wait_for_exit(local_sweep)

    def count_finished():
        return count_finished_runs(out, "distributed")

    def load_heartbeat():
        return json.loads((out / "activity.json").read_text())

    # A group of two trials runs on the only GPU; then the disk becomes full.
    session = cluster.start_ssh_command(SWEEP_COMMAND)
    wait_until(
        lambda: count_finished() and "and 1 more" in str(load_heartbeat()["running"]), session
    )
    with suppress(OSError):
        (project / "runs/padding").write_bytes(bytes(20 << 20))
    assert "run the same command again" in wait_for_exit(session, status=2)
    (project / "runs/padding").unlink()

    # The ssh connection drops; then the driver is killed.
    session = cluster.start_ssh_command(SWEEP_COMMAND)
    previous_count = count_finished()
    wait_until(lambda: count_finished() > previous_count, session)
    cluster.power_on(SECOND_WORKER)
    session.kill()
    previous_count = count_finished()
    wait_until(lambda: count_finished() > previous_count + 2)
    wait_for_exit(cluster.start_ssh_command(f"kill -9 {load_heartbeat()['process']}"))
    assert "No sweep is running" in wait_for_exit(
        cluster.start_ssh_command("python -m orchestrator.status runs/distributed")
    )
    assert count_finished() <= 12

    # The second worker has joined late; the first loses power during its trials.
    wait_until(lambda: "/2.0 GPU" in cluster.start_ssh_command("ray status").communicate()[0])
    session = cluster.start_ssh_command(SWEEP_COMMAND)
    wait_until(lambda: len(load_heartbeat()["running"]) == 2, session)
    cluster.power_off(FIRST_WORKER)
    assert "Running as process" in wait_for_exit(
        cluster.start_ssh_command("python -m orchestrator.status runs/distributed")
    )
    wait_for_exit(session)

    run_ray_command(cluster, "down", "--yes")
    copy = shutil.copytree(out, tmp_path / "copied", ignore=shutil.ignore_patterns("report"))
    assert main(["sweep", str(project / "sweep.yaml"), "--out", str(copy)]) == 0
    assert read_trial_rows(copy) == read_trial_rows(tmp_path / "local")
    assert read_run_statuses(copy, "distributed") == read_run_statuses(
        tmp_path / "local", "distributed"
    )
    store = RunStore(ResultsDirectory.open(copy))
    runs = list(store.read_runs("grid"))
    assert {run.tags["node"] for run in runs} == {"node3", "node4"}
    assert store.read_artifact(runs[0].run_id, "predictions.npz")
    run_shell(f"umount --lazy '{project}/runs'")
