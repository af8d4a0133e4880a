"""Groups of trials, on the CPU and on a GPU if there is one."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from learners.backbones.factory import create_frozen_backbone
from learners.engine.concurrent_trials import run_concurrently
from learners.engine.evaluator import DivergedError
from learners.trial.runner import run_trial, train_and_test
from tests.builders import CPU, assert_same_result, build_spec, build_trial_data, every_device


def run_group(trials, device, max_group_size):
    completions = run_concurrently(trials, device, max_group_size)
    return sorted(completions, key=lambda completion: completion.index)


@every_device
@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("relationnet", {"augmentation": "geometric+mixup", "meta_batch": 2}),
        ("maml", {"inner_steps": 2, "early_stopping": {"every": 6, "episodes": 8}}),
        ("hallucinator", {"frozen": True}),
    ],
)
@pytest.mark.slow
def test_rule_4_a_result_does_not_depend_on_its_group(learner, settings, device):
    spec = build_spec(
        learner, train_episodes=17, test_episodes=9, size=16, shots=1, queries=2, **settings
    )
    data = build_trial_data(spec, device)
    trials = [partial(train_and_test, spec, data, seed) for seed in range(4)]
    completions = run_group(trials, device, max_group_size=3)
    assert max(completion.group_size for completion in completions) == 3
    for seed, completion in enumerate(completions):
        assert completion.execution == ("eager" if device == CPU else "CUDA graph")
        assert_same_result(completion.value[1], run_trial(spec, data, seed))


@every_device
def test_a_failed_trial_does_not_affect_its_group(device):
    spec = build_spec("protonet", optimizer="sgd", train_episodes=10)
    diverging = spec.apply_hyperparameters({"outer_lr": 1e30})
    data = build_trial_data(spec, device)
    trials = [partial(train_and_test, each, data, 0) for each in (spec, diverging, spec)]
    first, failed, last = run_group(trials, device, max_group_size=3)
    assert isinstance(failed.error, DivergedError)
    for completion in (first, last):
        assert_same_result(completion.value[1], run_trial(spec, data, 0))


@pytest.mark.parametrize("capacity", [0, 1, 2])
def test_running_out_of_memory_shrinks_the_group(capacity):
    allocated = set()

    def allocate_and_run(index, context):
        if len(allocated) == capacity:
            raise torch.OutOfMemoryError
        allocated.add(index)
        for _ in range(5):
            yield from context.finish_step()
        allocated.remove(index)
        return index

    completions = run_group([partial(allocate_and_run, index) for index in range(5)], CPU, 4)
    if capacity:
        assert [completion.value for completion in completions] == [0, 1, 2, 3, 4]
    else:
        assert [type(completion.error) for completion in completions] == [
            torch.OutOfMemoryError
        ] * 5


def test_concurrent_trials_divide_the_wall_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])

    def run_steps(context):
        for _ in range(100):
            now[0] += 1
            yield from context.finish_step()

    seconds = [completion.seconds for completion in run_group([run_steps] * 4, CPU, 4)]
    assert sum(seconds) == pytest.approx(400)
    assert seconds == pytest.approx([100] * 4, abs=2)


@every_device
def test_a_trial_does_not_change_the_callers_generators(device):
    spec = replace(build_spec("relationnet", train_episodes=9), test_episodes=2)
    data = build_trial_data(spec, device)
    torch.manual_seed(5)
    expected = torch.rand(3, device=device)
    torch.manual_seed(5)
    run_trial(spec, data, 0)
    create_frozen_backbone(spec.backbone, "fp32")
    assert torch.rand(3, device=device).equal(expected)
