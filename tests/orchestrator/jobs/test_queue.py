from dataclasses import replace
from types import SimpleNamespace

import pytest

from data_prep.errors import InputError
from orchestrator.jobs.base import Failure, JobResult
from orchestrator.jobs.grid_trial import GridTrial
from orchestrator.jobs.placement import ClusterResources, Placement
from orchestrator.jobs.queue import JobQueue, Priority
from orchestrator.jobs.resources import ResourceEstimate, estimate_trial
from orchestrator.planning.data_splits import TrialDataSpec
from tests.builders import build_spec

GB = 1 << 30
ONE_CORE = ClusterResources(1, 1, 16 * GB)
CPU_NODE = ClusterResources(8, 8, 16 * GB)
GPU_NODE = ClusterResources(8, 8, 16 * GB, gpu_count=1, gpu_memory=16 * GB)
CAPTURED = ResourceEstimate(1, 1, GB, 1, is_captured=True, fills_gpu=True)


def create_job(cpu_seconds, gpu_seconds=None):
    return SimpleNamespace(
        estimate=ResourceEstimate(cpu_seconds, gpu_seconds, GB, 1), group_key=None
    )


def fill_queue(specs):
    queue = JobQueue()
    for seed, spec in enumerate(specs):
        job = GridTrial("", "", spec, TrialDataSpec(None, None, None, 2, False), seed)
        queue.add(job, Priority.GRID, print)
    return queue


def take_group_sizes(queue, resources):
    sizes = []
    while queue:
        sizes.append(queue.take_batch(resources).max_group_size)
    return sizes


def test_jobs_run_by_priority_then_duration_and_short_ones_share_a_batch():
    queue = JobQueue()
    for seconds in [0.5] * 6 + [100, 900]:
        queue.add(create_job(seconds), Priority.GRID, print)
    queue.add(create_job(3), Priority.TUNING, print)
    batches = [queue.take_batch(ONE_CORE) for _ in range(5)]
    seconds = [[queued.estimate.cpu_seconds for queued in batch.jobs] for batch in batches]
    assert seconds == [[3], [900], [100], [0.5] * 4, [0.5] * 2]
    assert {batch.max_group_size for batch in batches} == {1}


def test_gpu_estimates_order_the_jobs_of_a_gpu_cluster():
    queue = JobQueue()
    queue.add(create_job(900, gpu_seconds=5), Priority.GRID, print)
    queue.add(create_job(100, gpu_seconds=50), Priority.GRID, print)
    queue.use_gpu_estimates()
    assert queue.take_batch(GPU_NODE).jobs[0].estimate.gpu_seconds == 50


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        (GPU_NODE, [10, 2, 3]),
        (replace(GPU_NODE, group_size=6), [6, 6, 3]),
        (replace(GPU_NODE, gpu_count=3), [5, 4, 2, 1, 1, 1, 1]),
        (ONE_CORE, [1] * 15),
        (replace(ONE_CORE, group_size=6), [6, 6, 3]),
    ],
)
def test_seeds_and_tuning_rounds_form_groups_without_idling_workers(resources, expected):
    seeds = [build_spec("maml", train_episodes=5000)] * 12
    tuning_round = [build_spec("fomaml", train_episodes=5000, inner_lr=lr) for lr in (1, 2, 3)]
    assert take_group_sizes(fill_queue(seeds + tuning_round), resources) == expected


def test_a_failed_group_is_retried_in_halves_and_then_one_by_one():
    queue = fill_queue([build_spec("maml")] * 10)
    sizes = []
    while queue:
        batch = queue.take_batch(GPU_NODE)
        sizes.append(len(batch.jobs))
        for queued in batch.jobs:
            queued.on_done = lambda result: None
            queue.handle_result(queued, JobResult(failure=Failure("worker died", "")))
    assert sorted(sizes) == [1] * 10 + [5, 5, 10]


@pytest.mark.parametrize(
    ("kind", "expected_attempts"),
    [("node lost", 21), ("worker died", 3), ("out of memory", 3), ("diverged", 1), ("error", 1)],
)
def test_only_transient_failures_are_retried(kind, expected_attempts):
    queue = JobQueue()
    reported = []
    attempt_count = 0
    queue.add(create_job(1), Priority.GRID, reported.append)
    while queue:
        attempt_count += 1
        queue.handle_result(
            queue.take_batch(ONE_CORE).jobs[0], JobResult(failure=Failure(kind, ""))
        )
    assert (attempt_count, len(reported)) == (expected_attempts, 1)


@pytest.mark.parametrize(
    ("resources", "estimate", "retry_count", "expected"),
    [
        (CPU_NODE, CAPTURED, 0, Placement(1, 0, 1, 8)),
        (CPU_NODE, ResourceEstimate(1, 1, GB, 4), 0, Placement(4, 0, 1, 2)),
        (CPU_NODE, ResourceEstimate(1, 1, 5 * GB, 1), 0, Placement(3, 0, 1, 2)),
        (CPU_NODE, ResourceEstimate(1, 1, 5 * GB, 1), 2, Placement(8, 0, 1, 1)),
        (GPU_NODE, ResourceEstimate(1, None, GB, 1), 0, Placement(1, 0, 1, 8)),
        (GPU_NODE, ResourceEstimate(1, 1, GB, 1), 0, Placement(1, 0.25, 1, 4)),
        (GPU_NODE, ResourceEstimate(1, 1, GB, 1), 1, Placement(1, 0.5, 1, 2)),
        (GPU_NODE, ResourceEstimate(1, 1, 99 * GB, 1), 1, Placement(1, 1, 1, 1)),
        (GPU_NODE, CAPTURED, 0, Placement(1, 1, 10, 1)),
        (GPU_NODE, replace(CAPTURED, fills_gpu=False), 0, Placement(1, 0.25, 10, 4)),
    ],
)
def test_placement_follows_memory_capture_and_retries(resources, estimate, retry_count, expected):
    assert resources.place(estimate, retry_count) == expected


@pytest.mark.parametrize(("learner", "gpu_fraction"), [("protonet", 0), ("maml", 0.25)])
def test_a_frozen_trial_uses_a_gpu_only_if_it_trains_or_adapts(learner, gpu_fraction):
    estimate = estimate_trial(build_spec(learner, frozen=True))
    assert GPU_NODE.place(estimate, 0).gpu_fraction == gpu_fraction


def test_more_threads_than_any_node_has_are_rejected():
    with pytest.raises(InputError, match="9 threads"):
        ClusterResources(64, 8, GB).check_threads(9)
