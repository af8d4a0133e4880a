"""Joins the Ray cluster that this machine is part of, or starts a private one."""

import logging
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from data_prep.errors import InputError
from learners.precision import Precision, select_precision
from orchestrator.execution.launchers.base import Launcher, NodeResources, list_live_addresses
from orchestrator.execution.launchers.local import LocalLauncher
from orchestrator.execution.launchers.ray_up import RayUpLauncher, is_inside_cluster
from orchestrator.jobs.placement import ClusterResources
from orchestrator.storage.base import ArtifactStore

INSPECTION_GPU_FRACTION = 0.01
ASSUMED_BYTES_PER_CORE = 2 << 30
ASSUMED_GPU_BYTES = 16 << 30

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Hardware:
    precision: Precision
    gpu_memory: int
    """The bytes of the smallest GPU, or zero."""


class Cluster:
    """Connects lazily, so that a finished sweep starts no process."""

    def __init__(self, launcher: Launcher | None = None) -> None:
        self._launcher = launcher or (RayUpLauncher() if is_inside_cluster() else LocalLauncher())
        self._cleanup = ExitStack()

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._cleanup.close()

    @property
    def is_private(self) -> bool:
        return self._launcher.is_local

    @cached_property
    def temporary_directory(self) -> Path:
        directory = tempfile.TemporaryDirectory(prefix="shotsweep-", ignore_cleanup_errors=True)
        return Path(self._cleanup.enter_context(directory))

    @cached_property
    def ray(self) -> Any:
        """The initialized `ray` module."""
        return self._launcher.connect(self.temporary_directory, self._cleanup)

    def get_precision(self) -> Precision:
        return self._hardware.precision

    def get_live_addresses(self) -> set[str]:
        return list_live_addresses(self.ray)

    def create_artifact_store(self, checkpoint_directory: Path) -> ArtifactStore:
        _ = self.ray  # Otherwise a store's actor would initialize Ray with its default settings.
        return self._launcher.create_artifact_store(checkpoint_directory)

    def get_resources(self, group_size: int | None = None) -> ClusterResources:
        nodes = self._list_nodes()
        largest = max(nodes, key=lambda node: (node.get("CPU", 0), node.get("memory", 0)))
        if not largest.get("CPU"):
            raise InputError("no node of the Ray cluster has a `CPU` resource. Add a worker node.")
        return ClusterResources(
            core_count=int(sum(node.get("CPU", 0) for node in nodes)),
            node_core_count=int(largest["CPU"]),
            node_memory=int(largest.get("memory", largest["CPU"] * ASSUMED_BYTES_PER_CORE)),
            gpu_count=int(sum(node.get("GPU", 0) for node in nodes)),
            gpu_memory=self._hardware.gpu_memory,
            group_size=group_size,
        )

    def _list_nodes(self) -> list[NodeResources]:
        """Return the live nodes, and one node of each type that the autoscaler can start."""
        node_types = self._node_types  # First, because it waits for workers to join.
        return [node["Resources"] for node in self.ray.nodes() if node["Alive"]] + node_types

    @cached_property
    def _node_types(self) -> list[NodeResources]:
        return self._launcher.discover_node_types(self.ray)

    @cached_property
    def _hardware(self) -> _Hardware:
        if self.is_private:
            return _inspect_hardware()
        has_gpu = any(node.get("GPU") for node in self._list_nodes())
        logger.info("Inspecting the hardware of a %s node.", "GPU" if has_gpu else "CPU")
        gpu_fraction = INSPECTION_GPU_FRACTION if has_gpu else 0
        remote_function = self.ray.remote(num_gpus=gpu_fraction)(_inspect_hardware)
        hardware: _Hardware = self.ray.get(remote_function.remote())
        if has_gpu and not hardware.gpu_memory:
            logger.warning("Ray reports GPUs that PyTorch cannot use, so trials will run on CPUs.")
            return replace(hardware, gpu_memory=ASSUMED_GPU_BYTES)
        return hardware


def _inspect_hardware() -> _Hardware:
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    gpu_memory = min((gpu.total_memory for gpu in gpus), default=0)
    return _Hardware(select_precision(), gpu_memory)
