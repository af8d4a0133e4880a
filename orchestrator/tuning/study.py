"""An Optuna study in synchronous rounds, whose result is independent of workers and interruptions.

Each round's sampler is seeded by the study id and the round. Results are told in trial order, and
a trial is pruned only against earlier rounds. A study resumes by replaying the stored results.
"""

import math
import warnings
from dataclasses import dataclass

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState

from data_prep.hashing import compute_digest
from data_prep.seeding import derive_seed
from learners.engine.trainer import VALIDATION_CURVE, Curve, History
from learners.rates import Rate
from orchestrator.jobs.tuning_trial import TuningTrial
from orchestrator.planning.plan import StudyPlan
from orchestrator.tracking.records import TunedHyperparameters, TuningTrialRecord

TUNING_SEED = 1_000_003  # All trials share it, so that only their hyperparameters differ.
BOUND_MARGIN = 0.05  # A fraction of the search range, on the logarithmic scale.

warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


@dataclass(frozen=True)
class TuningResult:
    """The validation scores of one trial. The field names are stored in the tag `verdict`."""

    curve: Curve
    """Empty if the trial diverged."""
    score: float | None
    """None if the trial was pruned or diverged."""

    @classmethod
    def from_history(cls, history: History) -> TuningResult:
        curve = history.curves.get(VALIDATION_CURVE, [])
        return cls(curve, None if history.pruned else history.validation_score)


class RoundStudy:
    def __init__(self, plan: StudyPlan) -> None:
        self.plan = plan
        self.study = optuna.create_study(study_name=plan.id, direction="maximize")
        self.study.enqueue_trial({name: rate.default for name, rate in plan.search_space.items()})
        self._pending_trials: list[optuna.Trial] = []
        self._finished_count = 0

    def ask_round(self) -> list[TuningTrial]:
        """Return the trials of the next round, or an empty list if the study is finished."""
        tuning = self.plan.tuning
        self.study.sampler = optuna.samplers.TPESampler(
            seed=derive_seed(self.plan.id, self._finished_count),
            n_startup_trials=tuning.round_size,
            multivariate=True,
            constant_liar=True,
        )
        search_space: dict[str, BaseDistribution] = {
            name: FloatDistribution(bounds.low, bounds.high, log=True)
            for name, bounds in self.plan.search_space.items()
        }
        completed_trials = tuple(self.study.get_trials(states=[TrialState.COMPLETE]))
        trial_count = min(tuning.round_size, tuning.trials - self._finished_count)
        self._pending_trials = [self.study.ask(search_space) for _ in range(trial_count)]
        return [self._build_job(trial, completed_trials) for trial in self._pending_trials]

    def tell_round(self, results: list[TuningResult]) -> None:
        for trial, result in zip(self._pending_trials, results, strict=True):
            for episode_count, score in result.curve:
                trial.report(score, episode_count)
            # TPE avoids pruned trials but ignores failed ones, so divergence counts as pruning.
            state = TrialState.PRUNED if result.score is None else TrialState.COMPLETE
            self.study.tell(trial, result.score, state)
        self._finished_count += len(results)

    def select_best_hyperparameters(self) -> TunedHyperparameters | None:
        """The earliest trial wins a tie. Return None if all trials diverged."""
        completed_trials = self.study.get_trials(states=[TrialState.COMPLETE])
        if not completed_trials:
            return None
        best_trial = max(completed_trials, key=lambda trial: trial.values[0])
        hyperparameters = _round_hyperparameters(best_trial.params)
        return TunedHyperparameters(
            study=self.plan.id,
            rates=hyperparameters,
            validation_score=best_trial.values[0],
            at_edge=[
                name
                for name, bounds in self.plan.search_space.items()
                if _is_near_bound(hyperparameters[name], bounds)
            ],
            tried=[
                TuningTrialRecord(
                    rates=_round_hyperparameters(trial.params),
                    validation_score=trial.value,
                    pruned=trial.state == TrialState.PRUNED,
                )
                for trial in self.study.trials
            ],
        )

    def _build_job(
        self, trial: optuna.Trial, completed_trials: tuple[FrozenTrial, ...]
    ) -> TuningTrial:
        plan = self.plan
        hyperparameters = _round_hyperparameters(trial.params)
        return TuningTrial(
            id=compute_digest(plan.id, trial.number, hyperparameters),
            name=f"{plan.spec.backbone.name} {plan.spec.learner} tuning #{trial.number}",
            spec=plan.spec.apply_hyperparameters(hyperparameters),
            data_spec=plan.data_spec,
            seed=TUNING_SEED,
            tuning=plan.tuning,
            completed_trials=completed_trials,
        )


def _is_near_bound(value: float, bounds: Rate) -> bool:
    max_ratio = math.pow(bounds.high / bounds.low, BOUND_MARGIN)
    return min(value / bounds.low, bounds.high / value) <= max_ratio


def _round_hyperparameters(hyperparameters: dict[str, float]) -> dict[str, float]:
    """Keep three significant digits, which a paper can print and a platform's exp() cannot vary."""
    return {name: float(f"{value:.3g}") for name, value in hyperparameters.items()}
