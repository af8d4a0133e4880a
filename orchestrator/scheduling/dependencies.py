"""Runs each pretraining and feature extraction once, before the jobs that depend on it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from data_prep.cache import ensure_cached, get_cache_path
from orchestrator.jobs.base import Job, JobResult
from orchestrator.jobs.feature_extraction import FeatureExtraction, FeatureTable
from orchestrator.jobs.learning import LearningJob
from orchestrator.jobs.pretraining import Pretraining, build_pretraining_job
from orchestrator.jobs.queue import JobQueue, Priority
from orchestrator.scheduling.job_progress import JobProgress


class DependencyScheduler:
    """Identifies each dependency by the cache key of its output."""

    def __init__(self, queue: JobQueue, job_progress: JobProgress) -> None:
        self.queue = queue
        self.job_progress = job_progress
        self.finished_pretraining_ids: list[str] = []
        self._failed_results: dict[str, JobResult] = {}
        self._blocked_submissions: dict[str, list[Callable[[], None]]] = {}
        self._remaining_counts: dict[str, int] = {}

    def submit(
        self, job: LearningJob, priority: Priority, on_done: Callable[[JobResult], None]
    ) -> None:
        """Queue `job` as soon as its inputs are cached. If a dependency fails, so does `job`."""
        pretraining = build_pretraining_job(job)
        keys = [self._request_weights(pretraining)] if pretraining else []
        # Feature extraction reads the pretrained weights.
        if not any(key in self._blocked_submissions or key in self._failed_results for key in keys):
            keys = [self._request_table(table) for table in job.feature_tables]
        if failed_keys := [key for key in keys if key in self._failed_results]:
            on_done(self._failed_results[failed_keys[0]])
        elif pending_keys := [key for key in keys if key in self._blocked_submissions]:
            resubmit = partial(self.submit, job, priority, on_done)
            self._blocked_submissions[pending_keys[0]].append(resubmit)
        else:
            self.queue.add(job, priority, on_done)

    def _request_weights(self, job: Pretraining) -> str:
        key = job.weights_key

        def save_weights(content: bytes) -> None:
            ensure_cached(key, lambda path: path.write_bytes(content))
            self.finished_pretraining_ids.append(job.id)

        if key not in self._remaining_counts and not get_cache_path(key).exists():
            self._queue_dependency(key, "pretraining jobs", job, save_weights)
        return key

    def _request_table(self, table: FeatureTable) -> str:
        array = table.array
        key = array.name

        def save_chunk(chunk: range, values: np.ndarray) -> None:
            array.write_chunk(chunk, values)
            if self._remaining_counts[key] == 1 and key not in self._failed_results:
                array.assemble_chunks()

        if key not in self._remaining_counts:
            self._remaining_counts[key] = 0
            missing_chunks = array.list_missing_chunks()
            for chunk in missing_chunks:
                job = FeatureExtraction("", f"features of {table.backbone.name}", table, chunk)
                self._queue_dependency(key, "feature batches", job, partial(save_chunk, chunk))
            if not missing_chunks:
                array.assemble_chunks()
        return key

    def _queue_dependency(
        self, key: str, job_type: str, job: Job, save_output: Callable[[Any], None]
    ) -> None:
        def handle_result(result: JobResult) -> None:
            self.job_progress.finish_job(job_type, job.estimate)
            if result.failure:
                self._failed_results[key] = result
            else:
                save_output(result.value)
            self._remaining_counts[key] -= 1
            if not self._remaining_counts[key]:
                for resubmit in self._blocked_submissions.pop(key):
                    resubmit()

        self._remaining_counts[key] = self._remaining_counts.get(key, 0) + 1
        self._blocked_submissions.setdefault(key, [])
        self.job_progress.add_jobs(job_type, job.estimate)
        self.queue.add(job, Priority.DEPENDENCY, handle_result)
