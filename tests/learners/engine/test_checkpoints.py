import io
from functools import partial

import pytest
import torch

from learners.engine.checkpoints import VERSION
from learners.trial.runner import PruningConfig, run_tuning_trial, train_and_test
from tests.builders import (
    MemoryStore,
    assert_same_result,
    build_spec,
    build_trial_data,
    every_device,
    run_with_store,
)


@pytest.fixture(autouse=True)
def save_after_every_step(monkeypatch):
    monkeypatch.setattr("learners.engine.checkpoints.INTERVAL_SECONDS", 0)


@every_device
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("relationnet", {"early_stopping": {"every": 3, "episodes": 2}}),
        ("maml", {"inner_steps": 2, "optimizer": "lion", "schedule": "cosine", "clip_norm": 0.1}),
    ],
)
def test_rule_4_a_trial_resumes_from_any_checkpoint_with_the_same_result(name, settings, device):
    spec = build_spec(name, train_episodes=8, test_episodes=3, shots=1, queries=2, **settings)
    trial = partial(train_and_test, spec, build_trial_data(spec, device), 0)
    store = MemoryStore()
    _, expected = run_with_store(trial, store, device)
    assert len(store.written) == (10 if name == "maml" else 8)
    for index, content in enumerate(store.written, start=1):
        resumed_store = MemoryStore(content)
        _, resumed = run_with_store(trial, resumed_store, device)
        assert len(resumed_store.written) == len(store.written) - index
        assert_same_result(resumed, expected)


@pytest.mark.parametrize("defect", ["no version", "other version", "truncated"])
def test_an_unusable_checkpoint_is_discarded(defect):
    spec = build_spec("protonet")
    trial = partial(train_and_test, spec, build_trial_data(spec), 0)
    _, expected = run_with_store(trial, store := MemoryStore())
    version = {"version": VERSION + 1} if defect == "other version" else {}
    torch.save({"training": {"window": []}, **version}, buffer := io.BytesIO())
    content = store.written[1][:-100] if defect == "truncated" else buffer.getvalue()
    _, restarted = run_with_store(trial, restarted_store := MemoryStore(content))
    assert len(restarted_store.written) == len(store.written)
    assert_same_result(restarted, expected)


def test_a_resumed_tuning_trial_reports_the_earlier_scores_to_its_pruner():
    spec = build_spec("protonet")

    def record_scores(store):
        points = []
        pruning = PruningConfig(4, 2, lambda *point: points.append(point))
        run_with_store(partial(run_tuning_trial, spec, build_trial_data(spec), 0, pruning), store)
        return points

    expected = record_scores(store := MemoryStore())
    assert len(expected) == 3
    assert record_scores(MemoryStore(store.written[1])) == expected
