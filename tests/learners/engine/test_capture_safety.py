"""Every registered method, task and augmentation is safe to capture, or declares that it is not."""

import itertools
import sys
from dataclasses import replace

import pytest
import torch

from learners.backbones.base import BACKBONES
from learners.data.augmentations import AUGMENTATIONS
from learners.engine.context import TrialContext
from learners.engine.evaluator import StepEvaluator, create_evaluator
from learners.engine.steps import TrainingStep
from learners.methods.base import METHODS
from learners.methods.pretraining import PRETRAINING_METHODS
from learners.methods.protonet import EuclideanProtoNet
from learners.trial.runner import build_learner, sample_training_episodes, sample_trial_episodes
from tests.builders import ALL_CASES, build_case_spec, build_spec, build_trial_data
from tests.capture_safety import UnsafeStepError, check_capture_safety

META = torch.device("meta")


@pytest.fixture(autouse=True)
def allow_fused_optimizers_on_meta(monkeypatch):
    for name in ("adam", "sgd"):
        module = sys.modules[f"torch.optim.{name}"]
        monkeypatch.setattr(module, "_device_dtype_check_for_fused", lambda *_: None)
    for name in ("_fused_adam_", "_fused_sgd_"):
        monkeypatch.setattr(torch, name, lambda *args, **kwargs: None)


def check_trial(spec):
    data = build_trial_data(spec, META)
    learner = build_learner(spec, data.class_count).to(META)
    context = TrialContext(META)
    if spec.training:
        episodes = sample_training_episodes(spec, data.training.pool, 0)
        step = TrainingStep(learner.train(), data.training, episodes, spec.training, context)
        check_capture_safety(step)
    episodes = sample_trial_episodes(spec, data.test.pool, 2, 0, "test")
    evaluator = create_evaluator(learner.eval(), data.test, episodes, context, 1)
    if isinstance(evaluator, StepEvaluator):
        for step in filter(None, [evaluator.curve_step, evaluator.step]):
            check_capture_safety(step)


@pytest.mark.parametrize("case", ALL_CASES)
@pytest.mark.slow
def test_method_is_capture_safe_unless_it_declares_eager_execution(case):
    spec = build_case_spec(case, inner_steps=2, queries=1, unlabelled=1)
    if spec.eager_reason:
        with pytest.raises(UnsafeStepError):
            check_trial(spec)
    else:
        check_trial(spec)


@pytest.mark.parametrize(
    ("task", "learner", "augmentation"),
    [("classification", "protonet", name) for name in AUGMENTATIONS]
    + [("segmentation", "panet", "geometric+intensity+cutout")],
)
def test_augmentation_is_capture_safe(task, learner, augmentation):
    check_trial(build_spec(learner, task=task, augmentation=augmentation))


@pytest.mark.parametrize("name", PRETRAINING_METHODS)
def test_pretraining_is_capture_safe(name):
    check_trial(replace(build_spec("protonet"), method=PRETRAINING_METHODS[name]))


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "lion"])
def test_optimizer_is_capture_safe(optimizer):
    settings = {"optimizer": optimizer, "inner_optimizer": optimizer, "schedule": "cosine"}
    check_trial(build_spec("maml", frozen=True, inner_steps=2, meta_batch=2, **settings))


@pytest.mark.parametrize(
    "compute_scale",
    [
        lambda query: query.sum().item(),
        lambda query: torch.rand(1).to(query),
        lambda query: query.new_tensor(2.0),
        lambda query: query[query > 0].sum(),
        lambda query, counter=itertools.count(1): next(counter),  # noqa: B008
    ],
    ids=["synchronization", "host random number", "host data", "boolean mask", "Python state"],
)
def test_capture_check_rejects_an_unsafe_step(compute_scale, monkeypatch):
    compare = EuclideanProtoNet.compare
    monkeypatch.setattr(
        EuclideanProtoNet,
        "compare",
        lambda self, batch: compare(self, batch) * compute_scale(batch.query),
    )
    with pytest.raises(UnsafeStepError):
        check_trial(build_spec("protonet"))


def test_a_plugin_is_captured_only_if_it_declares_capture_safety(monkeypatch):
    monkeypatch.setitem(METHODS.origins, "protonet", "plugin id")
    assert "'protonet' does not set `capture_safe" in build_spec("protonet").eager_reason
    monkeypatch.setattr(METHODS["protonet"], "capture_safe", True)
    assert build_spec("protonet").eager_reason is None
    spec = build_spec("protonet", "conv4+test_resnet")
    monkeypatch.setitem(BACKBONES.origins, "conv4", "plugin id")
    assert "'conv4' does not set `capture_safe" in spec.eager_reason
    assert replace(spec, frozen=True).eager_reason is None
