"""The timing run of `--probe`."""

from dataclasses import dataclass

from learners.diagnostics.timing import TrialTiming, time_trial
from learners.engine.context import Coroutine, TrialContext
from orchestrator.jobs.learning import LearningJob
from orchestrator.storage.job_storage import JobStorage

SECONDS_PER_PHASE = 0.5


@dataclass(frozen=True)
class Probe(LearningJob):
    """Times a group of trials itself, so it is never in a group of jobs."""

    max_group_size: int
    gpu_fraction: float

    @property
    def group_key(self) -> None:
        return None

    def run(self, context: TrialContext, storage: JobStorage) -> Coroutine[TrialTiming]:
        yield
        data = self.open_data(context.device)
        time_trial(self.spec, data, 1, 0)  # Loads libraries and weights, as a worker does once.
        return time_trial(
            self.spec, data, self.max_group_size, SECONDS_PER_PHASE, self.gpu_fraction
        )
