"""The job that pretrains a backbone for other jobs."""

from dataclasses import dataclass

from data_prep.hashing import compute_digest
from learners.engine.context import Coroutine, TrialContext
from learners.inference.serialization import serialize_weights
from learners.trial.runner import run_pretraining
from orchestrator.jobs.learning import LearningJob
from orchestrator.planning.data_splits import TrialDataSpec
from orchestrator.storage.job_storage import JobStorage


@dataclass(frozen=True)
class Pretraining(LearningJob):
    weights_key: str
    """The cache key of the resulting weights."""

    def run(self, context: TrialContext, storage: JobStorage) -> Coroutine[bytes]:
        context.attach_checkpoint_store(storage.get_checkpoint_store(self.id))
        network = yield from run_pretraining(self.spec, self.open_data(context.device), context)
        return serialize_weights(network)


def build_pretraining_job(job: LearningJob) -> Pretraining | None:
    """Return the job that produces the initial weights of `job`, if it has one."""
    spec = job.spec.pretraining
    weights_key = job.spec.backbone.state
    if not (spec and weights_key):
        return None
    data = TrialDataSpec(job.data_spec.pretraining, None, None, job.data_spec.class_count, False)
    name = f"{spec.backbone.name} {spec.learner} pretraining"
    return Pretraining(compute_digest(weights_key), name, spec, data, 0, weights_key)
