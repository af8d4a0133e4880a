"""Captured steps against eager steps, and the fallbacks, on a GPU and on emulated graphs."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from learners.data.augmentations import AUGMENTATIONS
from learners.engine.concurrent_trials import run_alone, run_concurrently
from learners.engine.evaluator import create_evaluator
from learners.engine.steps import TrainingStep
from learners.methods.adaptation.config import AdaptationConfig
from learners.methods.base import METHODS
from learners.methods.protonet import EuclideanProtoNet, ProtoNet
from learners.trial.runner import (
    initialize_trial,
    run_trial,
    sample_training_episodes,
    sample_trial_episodes,
    train_and_test,
)
from tests.builders import (
    ALL_CASES,
    CPU,
    CUDA,
    MemoryStore,
    assert_same_result,
    build_case_spec,
    build_spec,
    build_trial_data,
    needs_gpu,
    run_with_store,
)
from tests.emulated_graph import install_emulated_graphs

EPISODE_COUNT = 9
CAPTURED_CASES = [case for case in ALL_CASES if not METHODS[case.split()[1]].eager_reason]
EMULATED_TRAINED_CASES = [  # Emulating a backbone is slow.
    "classification maml trained",
    "classification relationnet trained",
    "registration voxelmorph trained",
    "segmentation panet trained",
]


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    if request.param == "cuda":
        return CUDA
    install_emulated_graphs(monkeypatch)
    return CPU


def record_trial(spec, eager, context):
    """Return the loss and the gradients of each training step, then the test outputs."""
    data = build_trial_data(spec, context.device)
    learner = initialize_trial(spec, data, 0, context)
    if eager:
        context.eager_reason = "the test's reference"
    values = []
    if spec.training:
        episodes = sample_training_episodes(spec, data.training.pool, 0)
        step = TrainingStep(learner.train(), data.training, episodes, spec.training, context)
        for start in range(len(episodes)):
            values.append(step.run(start))
            gradients = [p.grad.flatten() for p in learner.parameters() if p.grad is not None]
            values.append(torch.cat(gradients))
    episodes = sample_trial_episodes(spec, data.test.pool, EPISODE_COUNT, 0, "test")
    evaluator = create_evaluator(learner, data.test, episodes, context)
    values.append(torch.from_numpy((yield from evaluator.run()).outputs))
    return values, context.verified_graph_count, context.capture_errors


def assert_capture_changes_nothing(spec, device):
    actual, graph_count, errors = run_alone(partial(record_trial, spec, False), device)
    expected, _, _ = run_alone(partial(record_trial, spec, True), device)
    assert not errors
    assert graph_count or not spec.training
    # The backward passes of grid_sample and bicubic interpolation accumulate with atomics.
    tolerance = 1e-3 if "registration" in spec.task and device == CUDA else 0
    for first, second in zip(actual, expected, strict=True):
        torch.testing.assert_close(
            first, second, rtol=0, atol=tolerance * second.abs().max().item()
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "device"),
    [
        (case, "emulated")
        for case in CAPTURED_CASES
        if "frozen" in case or case in EMULATED_TRAINED_CASES
    ]
    + [pytest.param(case, "cuda", marks=needs_gpu) for case in CAPTURED_CASES],
    indirect=["device"],
)
def test_captured_steps_equal_eager_steps(case, device):
    settings = {"inner_steps": 2, "train_episodes": EPISODE_COUNT, "unlabelled": 2}
    settings |= {"size": 16, "shots": 1, "queries": 1}
    if "registration" in case:  # Adam would amplify the rounding differences.
        settings |= {"optimizer": "sgd", "inner_optimizer": "sgd"}
    assert_capture_changes_nothing(build_case_spec(case, **settings), device)


@pytest.mark.parametrize(
    "backbone", ["test_vit", "test_convnext", "test_resnet", "test_efficientnet"]
)
@pytest.mark.parametrize("learner", ["relationnet", "maml"])
@needs_gpu
def test_captured_bf16_steps_equal_eager_steps(backbone, learner):
    settings = {"inner_steps": 3, "train_episodes": EPISODE_COUNT, "precision": "bf16"}
    assert_capture_changes_nothing(build_spec(learner, backbone, **settings), CUDA)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "lion"])
def test_captured_schedules_and_augmentations_equal_eager_ones(optimizer, device):
    settings = {"optimizer": optimizer, "schedule": "cosine", "train_episodes": EPISODE_COUNT}
    assert_capture_changes_nothing(
        build_spec("protonet", augmentation="+".join(AUGMENTATIONS), **settings), device
    )


def test_captured_recomputation_equals_eager_recomputation(monkeypatch, device):
    monkeypatch.setattr(AdaptationConfig, "should_recompute", lambda *_: True)
    assert_capture_changes_nothing(
        build_spec(
            "maml", size=16, shots=1, queries=1, inner_steps=2, train_episodes=EPISODE_COUNT
        ),
        device,
    )


@pytest.mark.parametrize("case", [case for case in ALL_CASES if case.startswith("classification")])
@needs_gpu
def test_gpu_logits_equal_cpu_logits(case):
    spec = build_case_spec(
        case,
        inner_steps=2,
        train_episodes=EPISODE_COUNT,
        optimizer="sgd",
        outer_lr=1e-4,
        inner_optimizer="sgd",
    )
    if spec.learner in ("relationnet", "hallucinator", "learned_optimizer"):
        spec = replace(spec, training=None)  # Their training draws device-specific random numbers.
    expected = run_trial(spec, build_trial_data(spec), 0).outputs
    actual = run_trial(spec, build_trial_data(spec, CUDA), 0).outputs
    np.testing.assert_allclose(actual, expected, atol=0.01 * np.ptp(expected))


def synchronize_stream(query):
    if not query.is_cuda:
        return 1 + 0 * len(query.nonzero())
    torch.cuda.current_stream().query()  # Invalidates a capture without a prior check by PyTorch.
    return 1


@pytest.mark.parametrize(
    ("compute_scale", "message"),
    [
        (lambda query: 1 + 0 * query.sum().item(), "synchroniz"),
        (synchronize_stream, "capture failed"),
    ],
)
def test_a_failed_capture_falls_back_to_eager_steps(compute_scale, message, monkeypatch, device):
    spec = build_spec("protonet", train_episodes=EPISODE_COUNT, augmentation="intensity")
    data = build_trial_data(spec, device)
    expected = run_trial(spec, data, 0)
    compare = EuclideanProtoNet.compare
    with monkeypatch.context() as patch:
        patch.setattr(
            EuclideanProtoNet,
            "compare",
            lambda self, batch: compare(self, batch) * compute_scale(batch.query),
        )
        completions = list(
            run_concurrently([partial(train_and_test, spec, data, 0)] * 2, device, 2)
        )
    for completion in completions:
        assert completion.error is None
        assert message in completion.execution
        assert_same_result(completion.value[1], expected)
    (later,) = run_concurrently([partial(train_and_test, spec, data, 0)], device, 1)
    assert later.execution == "CUDA graph"
    assert_same_result(later.value[1], expected)


def test_a_graph_with_a_stale_python_value_is_rejected(monkeypatch, device):
    counter = itertools.count(1)
    compare = EuclideanProtoNet.compare
    monkeypatch.setattr(
        EuclideanProtoNet, "compare", lambda self, batch: compare(self, batch) / next(counter)
    )
    spec = build_spec("protonet", train_episodes=EPISODE_COUNT)
    (completion,) = run_concurrently(
        [partial(train_and_test, spec, build_trial_data(spec, device), 0)], device, 1
    )
    assert "differs from the eager" in completion.execution
    assert completion.value[1].history.updates == EPISODE_COUNT


def test_a_graph_that_replaces_a_buffer_is_rejected(device, monkeypatch):
    def compare_and_replace_buffer(self, batch):
        self.backbone.mean = self.backbone.mean + self.training
        return compare(self, batch)

    compare = EuclideanProtoNet.compare
    monkeypatch.setattr(EuclideanProtoNet, "compare", compare_and_replace_buffer)
    spec = build_spec("protonet", train_episodes=EPISODE_COUNT)
    trial = partial(train_and_test, spec, build_trial_data(spec, device), 0)
    (completion,) = run_concurrently([trial], device, 1)
    assert "replaces a parameter or buffer" in completion.execution
    monkeypatch.setattr(ProtoNet, "eager_reason", "the test's reference")
    assert_same_result(completion.value[1], run_alone(trial, device)[1])


def test_captured_trials_resume_with_validation_and_a_partial_batch(device, monkeypatch):
    monkeypatch.setattr("learners.engine.checkpoints.INTERVAL_SECONDS", 0)
    settings = {
        "train_episodes": 21,
        "meta_batch": 2,
        "early_stopping": {"every": 8, "episodes": 8},
    }
    spec = build_spec(
        "fomaml", size=16, shots=1, queries=1, inner_steps=2, test_episodes=9, **settings
    )
    trial = partial(train_and_test, spec, build_trial_data(spec, device), 0)
    with monkeypatch.context() as patch:
        patch.setattr(AdaptationConfig, "eager_reason", "the test's reference")
        _, expected = run_with_store(trial, store := MemoryStore(), device)
    for content in (None, store.written[3], store.written[-4]):
        assert_same_result(run_with_store(trial, MemoryStore(content), device)[1], expected)


def test_a_declared_reason_is_recorded(monkeypatch, device):
    monkeypatch.setattr(ProtoNet, "eager_reason", "a reason")
    spec = build_spec("protonet", train_episodes=EPISODE_COUNT)
    (completion,) = run_concurrently(
        [partial(train_and_test, spec, build_trial_data(spec, device), 0)], device, 1
    )
    assert completion.execution == "eager: a reason"


@needs_gpu
def test_streamed_images_give_the_result_of_resident_ones(monkeypatch):
    spec = build_spec("fomaml", inner_steps=2, train_episodes=21, meta_batch=2, test_episodes=9)
    resident = build_trial_data(spec, CUDA)
    monkeypatch.setattr("learners.data.loaders.MAX_RESIDENT_FRACTION", 0)
    streamed = build_trial_data(spec, CUDA)
    assert resident.training.is_resident and not streamed.training.is_resident
    assert_same_result(run_trial(spec, streamed, 0), run_trial(spec, resident, 0))


@needs_gpu
def test_measured_memory_limits_the_group_and_is_released():
    spec = build_spec("protonet", train_episodes=EPISODE_COUNT)
    data = build_trial_data(spec, CUDA)
    gib = 1 << 30

    def run_with_ballast(context):
        ballast = torch.empty(gib, dtype=torch.uint8, device=CUDA)
        yield from train_and_test(spec, data, 0, context)
        del ballast

    torch.cuda.empty_cache()
    baseline = torch.cuda.memory_reserved()
    fraction = (baseline + 5.2 * gib) / 0.9 / torch.cuda.mem_get_info()[1]
    completions = list(run_concurrently([run_with_ballast] * 6, CUDA, 6, fraction))
    assert max(completion.group_size for completion in completions) == 3
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < baseline + gib / 4


@needs_gpu
def test_fp32_does_not_use_tf32():
    def convolve(context):
        yield
        inputs = torch.randn(8, 256, 16, 16, device=CUDA)
        weight = torch.randn(256, 256, 3, 3, device=CUDA)
        expected = torch.conv2d(inputs.double(), weight.double())
        return (torch.conv2d(inputs, weight) - expected).norm() / expected.norm()

    assert run_alone(convolve, CUDA) < 2e-5  # TF32 gives 3e-4.
