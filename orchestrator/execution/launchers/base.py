"""The interface of the ways to start or join a Ray cluster."""

import logging
import os
import sys
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Any, Protocol

from orchestrator.storage.base import ArtifactStore

NodeResources = dict[str, float]
"""Ray's resource quantities of one node, such as `CPU`, `GPU` and `memory`."""

QUIET_RAY = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints a banner at any verbosity.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # Sweeps resume from MLflow; Tune's state is never read.
}


class Launcher(Protocol):
    """Connects the driver to one type of cluster.

    Ray reads its network settings on import, so a launcher must not import it before `connect`.
    """

    is_local: bool
    """All workers run on the driver's machine, so the driver's hardware is theirs."""

    def connect(self, temporary_directory: Path, cleanup: ExitStack) -> Any:
        """Set Ray's environment variables, initialize it, and return the `ray` module.

        Args:
            temporary_directory: Exists until the cluster is closed.
            cleanup: Receives the callbacks that disconnect and stop what was started.
        """
        ...

    def discover_node_types(self, ray: Any) -> list[NodeResources]:
        """Wait for required workers, and return the node types that an autoscaler can add."""
        ...

    def create_artifact_store(self, checkpoint_directory: Path) -> ArtifactStore:
        """Return a store through which workers access the driver's cache and checkpoints."""
        ...


def initialize_ray(ray: Any, **options: Any) -> None:
    # Ray puts the working directory first on the workers' `sys.path`, where a user's
    # `data_prep.py` would shadow the package. Use it only if the driver imports from it too.
    is_on_driver_path = {"", os.getcwd()} & set(sys.path)
    with chdir(os.getcwd() if is_on_driver_path else Path(__file__).parents[3]):
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)


def list_live_addresses(ray: Any) -> set[str]:
    return {node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
