"""The units of work that are sent to workers. They contain cache keys instead of arrays."""

import platform
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import torch

from learners.engine.concurrent_trials import is_out_of_memory, run_concurrently
from learners.engine.context import Coroutine, TrialContext
from learners.engine.evaluator import DivergedError
from learners.engine.runtime import describe_device
from orchestrator.jobs.resources import ResourceEstimate
from orchestrator.storage.base import ArtifactStore, Namespace
from orchestrator.storage.job_storage import JobStorage


@dataclass(frozen=True)
class Job(ABC):
    id: str
    """Identifies the job's run and its checkpoint. Empty if it has neither."""
    name: str

    @property
    @abstractmethod
    def estimate(self) -> ResourceEstimate: ...

    @property
    @abstractmethod
    def input_keys(self) -> list[str]:
        """The cache keys that the job reads."""

    @property
    def group_key(self) -> object:
        """Jobs with equal keys use equal memory and can run concurrently. None prevents that."""
        return None

    @abstractmethod
    def run(self, context: TrialContext, storage: JobStorage) -> Coroutine[Any]:
        """Do the work on a worker, and return the picklable `JobResult.value`.

        Args:
            context: The job's device, random generators and checkpointer.
            storage: For checkpoints and models. `input_keys` are already in the node's cache.
        """


@dataclass(frozen=True)
class Failure:
    category: Literal["diverged", "out of memory", "worker died", "node lost", "error"]
    message: str
    traceback: str = ""

    @classmethod
    def from_exception(cls, error: Exception) -> Failure:
        if isinstance(error, DivergedError):
            return cls("diverged", str(error))
        if is_out_of_memory(error):
            return cls("out of memory", str(error))
        details = "".join(traceback.format_exception(error))
        return cls("error", f"{type(error).__name__}: {error}", details)


@dataclass(frozen=True)
class JobResult:
    value: Any = None
    failure: Failure | None = None
    seconds: float = 0.0
    hardware: str = ""
    node: str = ""
    execution: str = ""
    """Whether the steps ran as CUDA graphs, and otherwise why not."""
    group_size: int = 1
    upload_errors: dict[Namespace, str] = field(default_factory=dict)
    """Why a checkpoint or the model was not saved. The job does not fail because of it."""


def execute_jobs(
    jobs: Sequence[Job],
    device: torch.device,
    store: ArtifactStore,
    max_group_size: int,
    gpu_fraction: float,
) -> Iterator[tuple[int, JobResult]]:
    """Yield the index and the result of each job as it ends. An exception becomes a `Failure`."""
    storages = [JobStorage(store) for _ in jobs]
    trials = [partial(_run_job, job, storage) for job, storage in zip(jobs, storages, strict=True)]
    for completion in run_concurrently(trials, device, max_group_size, gpu_fraction):
        result = JobResult(
            value=completion.value,
            failure=Failure.from_exception(completion.error) if completion.error else None,
            seconds=completion.seconds,
            hardware=describe_device(device),
            node=platform.node(),
            execution=completion.execution,
            group_size=completion.group_size,
            upload_errors=storages[completion.index].upload_errors,
        )
        yield completion.index, result


def _run_job(job: Job, storage: JobStorage, context: TrialContext) -> Coroutine[Any]:
    storage.download_missing(job.input_keys)
    return job.run(context, storage)
