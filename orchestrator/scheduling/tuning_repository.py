"""The stored results of tuning trials and studies."""

import json

from orchestrator.jobs.base import JobResult
from orchestrator.jobs.tuning_trial import TuningTrial
from orchestrator.scheduling.run_builder import (
    TUNED_TAG,
    TUNING_RESULT_TAG,
    build_study_run,
    build_tuning_run,
)
from orchestrator.scheduling.trial_repository import TrialRepository
from orchestrator.tracking.records import TunedHyperparameters
from orchestrator.tuning.storage import archive_study
from orchestrator.tuning.study import RoundStudy, TuningResult


class TuningRepository:
    def __init__(self, repository: TrialRepository) -> None:
        self._repository = repository

    def get_result(self, trial_id: str) -> TuningResult | None:
        """Return None if the trial still has to run."""
        run = self._repository.get_run(trial_id)
        if run is None or not self._repository.is_terminal(trial_id):
            return None
        if TUNING_RESULT_TAG not in run.tags:  # The trial diverged.
            return TuningResult([], None)
        stored = json.loads(run.tags[TUNING_RESULT_TAG])
        return TuningResult([(step, score) for step, score in stored["curve"]], stored["score"])

    def get_hyperparameters(self, study_id: str) -> TunedHyperparameters | None:
        run = self._repository.get_run(study_id)
        return TunedHyperparameters.model_validate_json(run.tags[TUNED_TAG]) if run else None

    def add_trial(self, study_id: str, trial: TuningTrial, result: JobResult) -> None:
        self._repository.add_run("tuning", build_tuning_run(trial, result, study_id))

    def add_study(self, study: RoundStudy, tuned: TunedHyperparameters | None) -> None:
        archive_study(self._repository.store.directory.optuna_database, study.study)
        if tuned:
            self._repository.add_run("tuning", build_study_run(tuned))
