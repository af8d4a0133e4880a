"""Runs one study: replays its stored trials, submits the others, and reports the best values."""

from collections.abc import Callable
from functools import partial

from orchestrator.jobs.base import Failure, JobResult
from orchestrator.jobs.queue import Priority
from orchestrator.jobs.resources import estimate_trial
from orchestrator.jobs.tuning_trial import TuningTrial
from orchestrator.planning.plan import StudyPlan
from orchestrator.scheduling.dependencies import DependencyScheduler
from orchestrator.scheduling.tuning_repository import TuningRepository
from orchestrator.tracking.records import TunedHyperparameters
from orchestrator.tuning.study import RoundStudy, TuningResult

JOB_TYPE = "tuning trials"


class TuningScheduler:
    def __init__(
        self,
        plan: StudyPlan,
        repository: TuningRepository,
        scheduler: DependencyScheduler,
        on_done: Callable[[TunedHyperparameters | Failure], None],
    ) -> None:
        self._plan = plan
        self._repository = repository
        self._scheduler = scheduler
        self._progress = scheduler.job_progress
        self._on_done = on_done
        self._estimate = estimate_trial(plan.spec)
        self._round_trials: list[TuningTrial] = []
        self._round_results: dict[str, TuningResult | Failure] = {}

    def start(self) -> None:
        if tuned := self._repository.get_hyperparameters(self._plan.id):
            self._on_done(tuned)
            return
        self._study = RoundStudy(self._plan)
        self._progress.add_jobs(JOB_TYPE, self._estimate, self._plan.tuning.trials)
        self._start_round()

    def _start_round(self) -> None:
        trials = self._study.ask_round()
        self._round_trials = trials
        self._round_results = {}
        if not trials:
            self._finish_study()
        for trial in trials:
            if stored_result := self._repository.get_result(trial.id):
                self._progress.add_jobs(JOB_TYPE, self._estimate, -1)
                self._add_round_result(trial, stored_result)
            else:
                self._scheduler.submit(trial, Priority.TUNING, partial(self._handle_result, trial))

    def _handle_result(self, trial: TuningTrial, result: JobResult) -> None:
        self._repository.add_trial(self._plan.id, trial, result)
        self._progress.finish_job(JOB_TYPE, self._estimate)
        round_result = self._repository.get_result(trial.id) or result.failure
        assert round_result
        self._add_round_result(trial, round_result)

    def _add_round_result(self, trial: TuningTrial, result: TuningResult | Failure) -> None:
        self._round_results[trial.id] = result
        if len(self._round_results) == len(self._round_trials):
            self._finish_round()

    def _finish_round(self) -> None:
        results = []
        for trial in self._round_trials:
            result = self._round_results[trial.id]
            # Skipping the trial would make the hyperparameters depend on a transient failure.
            if isinstance(result, Failure):
                message = f"tuning failed: {result.message}"
                self._on_done(Failure("error", message, result.traceback))
                return
            results.append(result)
        self._study.tell_round(results)
        self._start_round()

    def _finish_study(self) -> None:
        tuned = self._study.select_best_hyperparameters()
        self._repository.add_study(self._study, tuned)
        self._on_done(
            tuned or Failure("diverged", "every tuning trial diverged; lower `tune.ranges`")
        )
