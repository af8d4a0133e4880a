"""The jobs that are ready to run, by priority."""

import heapq
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import count

from orchestrator.jobs.base import Job, JobResult
from orchestrator.jobs.placement import ClusterResources, Placement
from orchestrator.jobs.resources import ResourceEstimate

MAX_BATCH_SECONDS = 2.0
MAX_ATTEMPTS = 3
MAX_LOST_NODES = 20  # Spot instances are often reclaimed, regardless of the job.

logger = logging.getLogger(__name__)


class Priority(IntEnum):
    """Jobs that other jobs depend on run first."""

    DEPENDENCY = 0
    TUNING = 1
    GRID = 2


@dataclass(order=True)
class QueuedJob:
    priority: Priority
    negative_seconds: float
    """Long jobs run first, which shortens the tail of a sweep."""
    sequence_number: int
    job: Job = field(compare=False)
    estimate: ResourceEstimate = field(compare=False)
    on_done: Callable[[JobResult], None] = field(compare=False)
    retry_count: int = field(default=0, compare=False)
    """How often the job has lost its worker or run out of memory."""
    lost_node_count: int = field(default=0, compare=False)


@dataclass(frozen=True)
class JobBatch:
    """The jobs that one worker receives together."""

    jobs: list[QueuedJob]
    placement: Placement
    max_group_size: int


class JobQueue:
    def __init__(self) -> None:
        self._heap: list[QueuedJob] = []
        self._sequence_numbers = count()
        self._has_gpu = False

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, job: Job, priority: Priority, on_done: Callable[[JobResult], None]) -> None:
        estimate = job.estimate
        seconds = estimate.get_seconds(self._has_gpu)
        queued = QueuedJob(priority, -seconds, next(self._sequence_numbers), job, estimate, on_done)
        heapq.heappush(self._heap, queued)

    def use_gpu_estimates(self) -> None:
        self._has_gpu = True
        for queued in self._heap:
            queued.negative_seconds = -queued.estimate.get_seconds(has_gpu=True)
        heapq.heapify(self._heap)

    def take_batch(self, resources: ClusterResources) -> JobBatch:
        """Take the next job, with the rest of its group, or with similar jobs if they are so
        short that Tune's overhead would be significant."""
        first = heapq.heappop(self._heap)
        placement = resources.place(first.estimate, first.retry_count)
        group_key = first.job.group_key if placement.max_group_size > 1 else None
        jobs_per_worker = (len(self._heap) + 1) / placement.worker_count
        if group_key is None:
            short_job_count = MAX_BATCH_SECONDS / max(-first.negative_seconds, 1e-3)
            max_size = 1 if first.retry_count else int(min(short_job_count, jobs_per_worker))
        elif first.retry_count == MAX_ATTEMPTS - 1:
            max_size = 1  # The last attempt must not fail because of another job.
        else:
            max_size = min(placement.max_group_size, math.ceil(jobs_per_worker))

        def can_join(queued: QueuedJob) -> bool:
            if queued.retry_count != first.retry_count:
                return False
            if group_key is None:
                return queued.estimate == first.estimate
            return queued.job.group_key == group_key

        jobs = [first]
        while len(jobs) < max_size and self._heap and can_join(self._heap[0]):
            jobs.append(heapq.heappop(self._heap))
        return JobBatch(jobs, placement, 1 if group_key is None else len(jobs))

    def handle_result(self, queued: QueuedJob, result: JobResult) -> None:
        """Report the result, unless it is a failure that a retry can avoid."""
        for namespace, message in result.upload_errors.items():
            logger.warning("The %s of %s was not saved: %s", namespace, queued.job.name, message)
        category = result.failure and result.failure.category
        if category == "node lost" and queued.lost_node_count < MAX_LOST_NODES:
            queued.lost_node_count += 1
        elif category in ("out of memory", "worker died") and queued.retry_count + 1 < MAX_ATTEMPTS:
            queued.retry_count += 1
        else:
            queued.on_done(result)
            return
        heapq.heappush(self._heap, queued)
