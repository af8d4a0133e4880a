"""Trains and validates one suggestion of a study."""

from dataclasses import dataclass

import optuna
from optuna.trial import FrozenTrial

from learners.engine.context import Coroutine, TrialContext
from learners.engine.trainer import History
from learners.trial.runner import PruningConfig, run_tuning_trial
from orchestrator.config.schema import TuningConfig
from orchestrator.jobs.learning import LearningJob
from orchestrator.storage.job_storage import JobStorage

optuna.logging.set_verbosity(optuna.logging.WARNING)


@dataclass(frozen=True)
class TuningTrial(LearningJob):
    tuning: TuningConfig
    completed_trials: tuple[FrozenTrial, ...]
    """The completed trials of earlier rounds, whose median prunes this one."""

    def run(self, context: TrialContext, storage: JobStorage) -> Coroutine[History]:
        pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
        study = optuna.create_study(direction="maximize", pruner=pruner)
        study.add_trials(self.completed_trials)
        trial = study.ask()

        def should_prune(episode_count: int, score: float) -> bool:
            trial.report(score, episode_count)
            return trial.should_prune()

        pruning = PruningConfig(self.tuning.checks, self.tuning.episodes, should_prune)
        context.attach_checkpoint_store(storage.get_checkpoint_store(self.id))
        data = self.open_data(context.device)
        return run_tuning_trial(self.spec, data, self.seed, pruning, context)
