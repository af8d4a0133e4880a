"""A running cluster from `ray up` or `ray start`."""

import logging
import os
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from ruamel.yaml import YAML
from tenacity import RetryError, Retrying, retry_if_not_result, stop_after_delay, wait_fixed

from data_prep.errors import InputError
from orchestrator.execution.launchers.base import (
    QUIET_RAY,
    NodeResources,
    initialize_ray,
    list_live_addresses,
)
from orchestrator.storage.base import ArtifactStore
from orchestrator.storage.driver_actor import DriverActorStore
from orchestrator.telemetry import TELEMETRY_OPT_OUTS

FIRST_WORKER_TIMEOUT_SECONDS = 600

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BootstrapConfig:
    worker_types: list[NodeResources]
    """The resources of each worker type that the autoscaler can start."""
    ssh_worker_count: int
    """The number of `worker_ips`, whose resources are unknown until they join."""


class RayUpLauncher:
    is_local = False

    def connect(self, temporary_directory: Path, cleanup: ExitStack) -> Any:
        os.environ.update(QUIET_RAY)
        if (Path.home() / ".ray/auth_token").exists():  # `ray up` copies it to every node.
            os.environ.setdefault("RAY_AUTH_MODE", "token")
        import ray  # It reads the environment variables on import.

        cleanup.callback(ray.shutdown)
        try:
            initialize_ray(
                ray, address="auto", runtime_env={"env_vars": TELEMETRY_OPT_OUTS | QUIET_RAY}
            )
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise InputError(
                f"cannot connect to the Ray cluster: {error}\n"
                "Set RAY_ADDRESS=local to run on this machine only."
            ) from error
        return ray

    def discover_node_types(self, ray: Any) -> list[NodeResources]:
        config = read_bootstrap_config(Path.home() / "ray_bootstrap_config.yaml")
        # `ray up` returns before its workers join, and the head node can lack a GPU.
        if config.ssh_worker_count and not _has_worker(ray):
            logger.info("Waiting for the first worker to join.")
            poll = Retrying(
                retry=retry_if_not_result(bool),
                wait=wait_fixed(1),
                stop=stop_after_delay(FIRST_WORKER_TIMEOUT_SECONDS),
            )
            with suppress(RetryError):  # The head node's resources can be sufficient.
                poll(_has_worker, ray)
        return config.worker_types

    def create_artifact_store(self, checkpoint_directory: Path) -> ArtifactStore:
        return DriverActorStore(checkpoint_directory)


def is_inside_cluster() -> bool:
    if address := os.environ.get("RAY_ADDRESS"):
        return address != "local"
    # `ray start` creates this file, which remains after a cluster has crashed.
    marker = Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()), "ray/ray_current_cluster")
    return marker.exists() and any(
        process.info["name"] == "raylet" for process in psutil.process_iter(["name"])
    )


def read_bootstrap_config(path: Path) -> BootstrapConfig:
    """Read the cluster file that `ray up` copies to the head node, with resources filled in."""
    config = YAML(typ="safe").load(path) if path.exists() else {}
    worker_types = [
        node_type["resources"]
        for name, node_type in config.get("available_node_types", {}).items()
        if name != config["head_node_type"]
        and node_type.get("max_workers", 1)
        and node_type.get("resources")
    ]
    return BootstrapConfig(worker_types, len(config.get("provider", {}).get("worker_ips", [])))


def _has_worker(ray: Any) -> bool:
    return len(list_live_addresses(ray)) > 1
