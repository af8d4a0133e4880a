import math
from functools import partial

import pytest

from learners.engine.concurrent_trials import run_alone
from orchestrator.config.schema import TuningConfig
from orchestrator.jobs.tuning_trial import TuningTrial
from orchestrator.planning.data_splits import TrialDataSpec
from orchestrator.planning.plan import StudyPlan
from orchestrator.storage.job_storage import JobStorage
from orchestrator.storage.local import LocalArtifactStore
from orchestrator.tuning.study import RoundStudy, TuningResult
from tests.builders import CPU, build_spec, build_trial_data


def create_study(**tuning):
    spec = build_spec("relationnet", frozen=True, train_episodes=8).apply_hyperparameters(
        {"outer_lr": None}
    )
    return RoundStudy(
        StudyPlan(spec, TrialDataSpec(None, None, None, 14, False), TuningConfig(**tuning))
    )


def run_study(objective, **tuning):
    """Return the best hyperparameters, and all suggested learning rates."""
    study = create_study(**tuning)
    suggestions = []
    while trials := study.ask_round():
        learning_rates = [trial.spec.training.outer_lr for trial in trials]
        study.tell_round([TuningResult([], objective(lr)) for lr in learning_rates])
        suggestions += learning_rates
    return study.select_best_hyperparameters(), suggestions


def test_study_starts_at_the_default_finds_the_optimum_and_is_deterministic():
    def compute_score(lr):
        return -abs(math.log10(lr) + 4)

    best, suggestions = run_study(compute_score, trials=22)
    assert (len(suggestions), suggestions[0]) == (22, 1e-3)
    assert len(set(suggestions)) > 18
    assert compute_score(best.rates["outer_lr"]) > -0.25
    assert not best.at_edge
    assert run_study(compute_score, trials=22)[1] == suggestions


def test_study_flags_a_best_value_near_a_search_bound():
    best, suggestions = run_study(lambda lr: lr, trials=8, ranges={"outer_lr": (1e-6, 1e-4)})
    assert max(suggestions) == 1e-4
    assert best.at_edge == ["outer_lr"]


def test_study_never_selects_a_diverged_trial():
    assert run_study(lambda lr: lr if lr < 1e-3 else None)[0].rates["outer_lr"] < 1e-3
    assert run_study(lambda lr: None, trials=5)[0] is None


@pytest.mark.parametrize(("previous_score", "expected_episodes"), [(1.1, 2), (0.0, 8)])
def test_tuning_trial_is_pruned_when_worse_than_previous_rounds(
    previous_score, expected_episodes, monkeypatch, tmp_path
):
    monkeypatch.setattr(TuningTrial, "open_data", lambda self, device: build_trial_data(self.spec))
    study = create_study(round_size=2, episodes=5)
    curve = [(episode_count, previous_score) for episode_count in (2, 4, 6, 8)]
    study.tell_round([TuningResult(curve, previous_score) for _ in study.ask_round()])
    trial = partial(study.ask_round()[0].run, storage=JobStorage(LocalArtifactStore(tmp_path)))
    assert run_alone(trial, CPU).episodes == expected_episodes
