"""Runs the job queue on Ray Tune. Each Tune trial runs one batch of jobs on a reused worker."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from ray import tune

from learners.engine.runtime import select_device
from learners.plugins import Plugins, get_active_plugins
from orchestrator.execution.cluster import Cluster
from orchestrator.jobs.base import Failure, Job, JobResult, execute_jobs
from orchestrator.jobs.placement import ClusterResources, Placement
from orchestrator.jobs.queue import MAX_BATCH_SECONDS, JobQueue, QueuedJob
from orchestrator.storage.base import ArtifactStore

MAX_TRIALS_PER_TUNER = 1000  # Tune retains every trial, and slows down as they accumulate.
HEARTBEAT_INTERVAL_SECONDS = 2
MAX_PENDING_CLUSTER_TRIALS = 200  # The autoscaler adds nodes for pending trials.


@dataclass(frozen=True, repr=False, eq=False)
class _Assignment:
    """The part of a `JobBatch` that is sent to the worker."""

    plugins: Plugins
    jobs: list[Job]
    placement: Placement
    max_group_size: int
    store: ArtifactStore
    working_directory: Path = field(default_factory=Path.cwd)

    def __deepcopy__(self, memo: Any) -> _Assignment:
        return self  # Tune copies each config many times.


class _Worker(tune.Trainable):
    """Each step reports the jobs that have ended, so that a crash loses no finished trial."""

    _results: Iterator[tuple[int, JobResult]] | None = None
    _remaining_count = 0

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        placement: Placement = config["assignment"].placement
        gpu = {"GPU": placement.gpu_fraction} if placement.gpu_fraction else {}
        return tune.PlacementGroupFactory([{"CPU": placement.core_count, **gpu}])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        self._results = self._results or self._start(self.config["assignment"])
        started = time.monotonic()
        results = {}
        for index, result in self._results:
            results[index] = result
            self._remaining_count -= 1
            if self._remaining_count and time.monotonic() - started > MAX_BATCH_SECONDS:
                return {"results": list(results.items()), "done": False}
        self._results = None
        torch.cuda.empty_cache()  # Other processes can share the GPU.
        return {"results": list(results.items()), "done": True}

    def _start(self, assignment: _Assignment) -> Iterator[tuple[int, JobResult]]:
        with suppress(OSError):  # Other nodes can lack the directory.
            os.chdir(assignment.working_directory)  # A plugin can read relative paths.
        self._remaining_count = len(assignment.jobs)
        gpu_fraction = assignment.placement.gpu_fraction
        device = select_device() if gpu_fraction else torch.device("cpu")
        return execute_jobs(
            assignment.jobs, device, assignment.store, assignment.max_group_size, gpu_fraction
        )


class _StatelessPickleMixin:
    """Tune pickles its components for `Tuner.restore`, but a sweep resumes from MLflow."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _Dispatcher(_StatelessPickleMixin, tune.search.Searcher):
    """Suggests the next batch to Tune."""

    def __init__(
        self, queue: JobQueue, cluster: Cluster, resources: ClusterResources, store: ArtifactStore
    ) -> None:
        super().__init__(metric="done", mode="max")
        self.queue = queue
        self.cluster = cluster
        self.resources = resources
        self.store = store
        self.running: dict[str, dict[int, QueuedJob]] = {}
        """The unfinished jobs of each Tune trial, by their index in its batch."""
        self.suggestion_count = 0

    def suggest(self, trial_id: str) -> Any:
        if self.suggestion_count >= MAX_TRIALS_PER_TUNER or not (self.queue or self.running):
            return self.FINISHED
        if not self.queue:
            return None
        self.suggestion_count += 1
        batch = self.queue.take_batch(self.resources)
        self.running[trial_id] = dict(enumerate(batch.jobs))
        jobs = [queued.job for queued in batch.jobs]
        return {
            "assignment": _Assignment(
                get_active_plugins(), jobs, batch.placement, batch.max_group_size, self.store
            )
        }

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing: `_Collector` is notified first, and receives the cause of an error."""


class _Collector(_StatelessPickleMixin, tune.Callback):
    """Passes a batch's results to the queue, whose callbacks can add more jobs."""

    def __init__(self, dispatcher: _Dispatcher, on_running: Callable[[list[str]], None]) -> None:
        self.dispatcher = dispatcher
        self.on_running = on_running
        self.reported_at = 0.0

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        self._handle_results(trial, result.pop("results"))  # Tune would keep them until it ends.

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        details = str(trial.get_error())
        cause = details.strip().rpartition("\n")[2][:200]
        message = f"the worker process died, possibly out of memory. Ray reports: {cause}"
        failure = Failure("worker died", message, details)
        if trial.node_ip and trial.node_ip not in self.dispatcher.cluster.get_live_addresses():
            failure = Failure("node lost", "the trial's node was lost on every attempt", details)
        unfinished = self.dispatcher.running.get(trial.trial_id, {})
        self._handle_results(trial, [(index, JobResult(failure=failure)) for index in unfinished])

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        if time.monotonic() - self.reported_at > HEARTBEAT_INTERVAL_SECONDS:
            self.reported_at = time.monotonic()
            batches = self.dispatcher.running
            running_ids = (trial.trial_id for trial in trials if trial.status == "RUNNING")
            self.on_running([_format_title(batches[key]) for key in running_ids if key in batches])

    def _handle_results(self, trial: Any, results: list[tuple[int, JobResult]]) -> None:
        running = self.dispatcher.running
        for index, result in results:
            queued = running[trial.trial_id].pop(index)
            if not running[trial.trial_id]:
                del running[trial.trial_id]
            self.dispatcher.queue.handle_result(queued, result)


def _format_title(jobs: dict[int, QueuedJob]) -> str:
    first, *others = jobs.values()
    return first.job.name + (f" and {len(others)} more" if others else "")


def run_jobs(
    queue: JobQueue,
    cluster: Cluster,
    resources: ClusterResources,
    checkpoint_directory: Path,
    on_running: Callable[[list[str]], None],
) -> None:
    """Run until the queue is empty and no running job can add to it."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    max_pending_count = resources.core_count if cluster.is_private else MAX_PENDING_CLUSTER_TRIALS
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(max_pending_count)
    store = cluster.create_artifact_store(checkpoint_directory)
    while queue:
        dispatcher = _Dispatcher(queue, cluster, resources, store)
        collector = _Collector(dispatcher, on_running)
        tuner = tune.Tuner(
            _Worker,
            tune_config=tune.TuneConfig(
                search_alg=dispatcher,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=str(cluster.temporary_directory / "tune"),
                callbacks=[collector],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        )
        tuner.fit()
