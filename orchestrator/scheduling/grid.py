"""Submits each cell's trials once its hyperparameters are known, and stores their results."""

import logging
from collections import defaultdict
from collections.abc import Collection
from functools import partial

from data_prep.hashing import compute_digest
from learners.inference.serialization import ModelMetadata
from learners.trial.spec import TrialSpec
from orchestrator.config.schema import Sweep
from orchestrator.jobs.base import Failure, JobResult
from orchestrator.jobs.grid_trial import ArtifactOptions, GridTrial
from orchestrator.jobs.queue import Priority
from orchestrator.jobs.resources import estimate_trial
from orchestrator.planning.experiment_records import (
    build_class_keys,
    get_dataset_table_name,
    get_protocol_flags,
)
from orchestrator.planning.plan import CellPlan, compute_trial_id
from orchestrator.scheduling.dependencies import DependencyScheduler
from orchestrator.scheduling.model_archive import ModelArchive
from orchestrator.scheduling.run_builder import build_grid_run
from orchestrator.scheduling.sweep_recorder import SweepRecorder, can_include_images
from orchestrator.scheduling.trial_repository import TrialRepository
from orchestrator.scheduling.tuning import TuningScheduler
from orchestrator.scheduling.tuning_repository import TuningRepository
from orchestrator.tracking.records import TunedHyperparameters

JOB_TYPE = "trials"

logger = logging.getLogger(__name__)


class GridScheduler:
    """Trials in `requested_model_ids` run even if they have finished, to save their models."""

    def __init__(
        self,
        plans: list[CellPlan],
        sweep: Sweep,
        repository: TrialRepository,
        scheduler: DependencyScheduler,
        requested_model_ids: Collection[str],
    ) -> None:
        self.submitted_ids: set[str] = set()
        self._plans = plans
        self._sweep = sweep
        self._repository = repository
        self._scheduler = scheduler
        self._progress = scheduler.job_progress
        self._models = ModelArchive(repository, sweep.model_budget_gb * 1e9, requested_model_ids)
        self._recorder = SweepRecorder(plans, sweep, repository)
        self._max_shots = {
            grid: max(cell.config.shots for cell in grid.cells)
            for grid in {plan.grid for plan in plans}
        }
        self._has_started = False

    def start(self) -> None:
        plans_by_study = defaultdict(list)
        for plan in self._plans:
            seed_count = len(plan.grid.experiment.seed_list)
            self._progress.add_jobs(JOB_TYPE, estimate_trial(plan.spec), seed_count)
            plans_by_study[plan.study and plan.study.id].append(plan)
        tuning_repository = TuningRepository(self._repository)
        for plans in plans_by_study.values():
            if study := plans[0].study:
                on_done = partial(self._submit_cells, plans)
                TuningScheduler(study, tuning_repository, self._scheduler, on_done).start()
            else:
                self._submit_cells(plans, None)
        self._recorder.save_record()
        self._has_started = True

    def _submit_cells(
        self, plans: list[CellPlan], tuned: TunedHyperparameters | Failure | None
    ) -> None:
        for plan in plans:
            spec = plan.spec
            if isinstance(tuned, TunedHyperparameters):
                self._recorder.cells[plan].tuned = tuned
                spec = spec.apply_hyperparameters(tuned.rates)
            elif tuned is None:
                spec = spec.apply_default_hyperparameters()
            for seed in plan.grid.experiment.seed_list:
                self._submit_trial(plan, spec, seed, tuned if isinstance(tuned, Failure) else None)
        if self._has_started:
            self._recorder.save_record()

    def _submit_trial(
        self, plan: CellPlan, spec: TrialSpec, seed: int, tuning_failure: Failure | None
    ) -> None:
        key = compute_trial_id(spec, plan.data_spec, seed)
        if tuning_failure:
            key = compute_digest(key, plan.study and plan.study.id)
        self._recorder.cells[plan].trials[seed] = key
        must_run = key in self._models.requested_ids or not self._repository.is_terminal(key)
        if key in self.submitted_ids or not must_run:
            self._progress.add_jobs(JOB_TYPE, estimate_trial(spec), -1)
            return
        self.submitted_ids.add(key)
        options = self._build_artifact_options(plan, spec, key, seed)
        job = GridTrial(key, f"{plan.name} seed={seed}", spec, plan.data_spec, seed, options)
        on_done = partial(self._handle_result, plan, job)
        if tuning_failure:
            on_done(JobResult(failure=tuning_failure))
        else:
            self._scheduler.submit(job, Priority.GRID, on_done)

    def _build_artifact_options(
        self, plan: CellPlan, spec: TrialSpec, key: str, seed: int
    ) -> ArtifactOptions | None:
        """Use each cell's first seed, so that no test score selects the model or the figures."""
        is_requested = key in self._models.requested_ids
        if not is_requested and seed != plan.grid.experiment.seed_list[0]:
            return None
        test_dataset = plan.splits.test_dataset
        train_dataset = plan.splits.train_dataset
        has_max_shots = spec.shape.shots == self._max_shots[plan.grid]
        return ArtifactOptions(
            model_metadata=ModelMetadata.from_spec(
                key, spec, test_dataset.reader.preprocessor, train_dataset.class_names
            ),
            include_model=is_requested or self._models.remaining_bytes > 0,
            include_figures=is_requested
            or has_max_shots
            or plan.cell in plan.grid.prespecified_cells,
            include_images=can_include_images(self._sweep, test_dataset),
        )

    def _handle_result(self, plan: CellPlan, job: GridTrial, result: JobResult) -> None:
        class_suffixes = build_class_keys(plan.splits.test_dataset.class_names)
        run = build_grid_run(job, result, _get_cell_parameters(plan), class_suffixes)
        run = self._models.attach_model(run)
        stored_run = self._repository.get_run(job.id)
        if stored_run and stored_run.status == "FINISHED":
            self._models.backfill_model(stored_run, run)
        else:
            self._repository.add_run("grid", run)
        self._progress.finish_job(JOB_TYPE, estimate_trial(job.spec))
        if result.failure:
            logger.error("Failed: %s %s: %s", plan.grid.name, job.name, result.failure.message)


def _get_cell_parameters(plan: CellPlan) -> dict[str, object]:
    return {
        "experiment": plan.grid.name,
        "dataset": get_dataset_table_name(plan.splits.test_dataset),
        **get_protocol_flags(plan),
        **{axis: value for axis, value in plan.cell.coordinates.items() if value is not None},
    }
