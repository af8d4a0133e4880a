"""A private Ray instance on the loopback interface."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from joblib import cpu_count

from data_prep.cache import get_cache_root
from orchestrator.execution.launchers.base import QUIET_RAY, NodeResources, initialize_ray
from orchestrator.execution.launchers.reaper import start_reaper
from orchestrator.storage.base import ArtifactStore
from orchestrator.storage.local import LocalArtifactStore
from orchestrator.telemetry import confine_ray_to_loopback, override_ray_home

OBJECT_STORE_BYTES = 256 << 20  # Datasets are read from files, so it holds only results.


class LocalLauncher:
    is_local = True

    def connect(self, temporary_directory: Path, cleanup: ExitStack) -> Any:
        os.environ.update(QUIET_RAY)
        confine_ray_to_loopback()
        import ray  # It reads the environment variables on import.

        cleanup.enter_context(start_reaper(temporary_directory))
        cleanup.callback(ray.shutdown)
        os.environ["SHOTSWEEP_CACHE"] = str(get_cache_root())  # The workers get another HOME.
        with override_ray_home(temporary_directory / "home"):
            initialize_ray(
                ray,
                address="local",
                num_cpus=cpu_count(),
                num_gpus=torch.cuda.device_count(),
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
            )
        return ray

    def discover_node_types(self, ray: Any) -> list[NodeResources]:
        return []

    def create_artifact_store(self, checkpoint_directory: Path) -> ArtifactStore:
        return LocalArtifactStore(checkpoint_directory)
