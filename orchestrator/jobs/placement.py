"""Converts a job's resource estimate to a Ray resource request and a group size."""

import math
from dataclasses import dataclass

from data_prep.errors import InputError
from orchestrator.jobs.resources import ResourceEstimate

GPU_FRACTIONS = (0.25, 0.5, 1.0)
DEFAULT_GPU_GROUP_SIZE = 10


@dataclass(frozen=True)
class Placement:
    core_count: int
    gpu_fraction: float
    """Zero for a job that runs on a CPU."""
    max_group_size: int
    """The worker lowers it to what fits in the memory that it measures."""
    worker_count: int
    """How many such requests the cluster can satisfy at once."""


@dataclass(frozen=True)
class ClusterResources:
    core_count: int
    """Of all nodes together."""
    node_core_count: int
    node_memory: int
    """Of the node with the most cores."""
    gpu_count: int = 0
    gpu_memory: int = 0
    """Of the smallest GPU."""
    group_size: int | None = None
    """The sweep's `group_size`, or None for the default."""

    def check_threads(self, threads: int) -> None:
        if threads > self.node_core_count:
            raise InputError(
                f"a trial requests {threads} threads, but no node has more than "
                f"{self.node_core_count} cores. Lower `threads`."
            )

    def place(self, estimate: ResourceEstimate, retry_count: int) -> Placement:
        """Each retry doubles the requested fraction of a GPU or node, and halves the group."""
        scale = 2**retry_count
        uses_gpu = bool(self.gpu_count) and estimate.gpu_seconds is not None
        default_group_size = DEFAULT_GPU_GROUP_SIZE if uses_gpu and estimate.is_captured else 1
        group_size = max((self.group_size or default_group_size) // scale, 1)
        if uses_gpu:
            fitting = (size for size in GPU_FRACTIONS if size * self.gpu_memory >= estimate.memory)
            fraction = 1.0 if estimate.fills_gpu else min(next(fitting, 1.0) * scale, 1.0)
            return Placement(estimate.threads, fraction, group_size, int(self.gpu_count / fraction))
        # Ray does not limit memory, so a large trial reserves cores that it leaves idle.
        memory_cores = math.ceil(estimate.memory * self.node_core_count / self.node_memory)
        core_count = min(max(estimate.threads, memory_cores) * scale, self.node_core_count)
        return Placement(core_count, 0.0, group_size, self.core_count // core_count)
