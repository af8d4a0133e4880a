"""Estimates the compute time of a sweep from a few episodes of each cell."""

import logging
from collections import defaultdict
from dataclasses import replace

from learners.trial.spec import TrialSpec
from orchestrator.jobs.base import JobResult
from orchestrator.jobs.placement import ClusterResources
from orchestrator.jobs.probe import Probe
from orchestrator.jobs.queue import Priority
from orchestrator.jobs.resources import estimate_trial
from orchestrator.planning.data_splits import TrialDataSpec
from orchestrator.planning.plan import CellPlan
from orchestrator.scheduling.dependencies import DependencyScheduler

JOB_TYPE = "probes"
MAX_PROBE_GROUP_SIZE = 4  # Larger groups take longer to set up.

logger = logging.getLogger(__name__)


class ProbeScheduler:
    def __init__(
        self, plans: list[CellPlan], scheduler: DependencyScheduler, resources: ClusterResources
    ) -> None:
        self._scheduler = scheduler
        self._resources = resources
        self.hours: dict[tuple[str, str], float] = defaultdict(float)
        self.failure_count = 0
        for plan in plans:
            seed_count = len(plan.grid.experiment.seed_list)
            self._submit_probe(plan, "trials", plan.spec, plan.data_spec, seed_count, seed_count)
        studies = {plan.study.id: (plan, plan.study) for plan in plans if plan.study}
        for plan, study in studies.values():
            tuning = study.tuning
            spec = replace(study.spec, test_episodes=tuning.checks * tuning.episodes)
            data_spec = replace(study.data_spec, test=study.data_spec.validation)
            phase = "tuning, before pruning"
            self._submit_probe(plan, phase, spec, data_spec, tuning.trials, tuning.round_size)

    def _submit_probe(
        self,
        plan: CellPlan,
        phase: str,
        spec: TrialSpec,
        data_spec: TrialDataSpec,
        trial_count: int,
        concurrent_count: int,
    ) -> None:
        spec = spec.apply_default_hyperparameters()
        estimate = estimate_trial(spec)
        placement = self._resources.place(estimate, retry_count=0)
        group_size = min(placement.max_group_size, concurrent_count, MAX_PROBE_GROUP_SIZE)
        job = Probe("", plan.name, spec, data_spec, 0, group_size, placement.gpu_fraction)

        def add_hours(result: JobResult) -> None:
            self._scheduler.job_progress.finish_job(JOB_TYPE, estimate)
            if result.failure:
                self.failure_count += 1
                logger.error("Excluded from the estimate: %s: %s", job.name, result.failure.message)
                return
            unit = "GPU" if placement.gpu_fraction else "core"
            seconds = (placement.gpu_fraction or placement.core_count) * result.value.total_seconds
            self.hours[f"{plan.grid.name} {phase}", unit] += trial_count * seconds / 3600

        self._scheduler.job_progress.add_jobs(JOB_TYPE, estimate)
        self._scheduler.submit(job, Priority.GRID, add_hours)
