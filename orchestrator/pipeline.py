"""The stages of a sweep: expand, plan, schedule, execute and report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep.errors import InputError, prefix_errors
from data_prep.readers.base import Reader
from orchestrator.config.loader import build_readers, load_sweep
from orchestrator.config.schema import Sweep
from orchestrator.execution.cluster import Cluster
from orchestrator.jobs.queue import JobQueue
from orchestrator.planning.grid import Grid, expand_grids
from orchestrator.planning.plan import CellPlan, plan_cells
from orchestrator.progress import open_progress_display
from orchestrator.scheduling.dependencies import DependencyScheduler
from orchestrator.scheduling.job_progress import JobProgress
from orchestrator.scheduling.probe import ProbeScheduler
from orchestrator.storage.local import remove_checkpoints
from orchestrator.tracking.heartbeat import write_heartbeat
from orchestrator.tracking.results_directory import CHECKPOINTS, ResultsDirectory, lock_directory
from orchestrator.tracking.run_store import RunStore

if TYPE_CHECKING:
    from orchestrator.reporting.writer import ReportResult


@dataclass(frozen=True)
class ExpandedSweep:
    """A validated sweep file and the grids of its selected experiments."""

    path: Path
    sweep: Sweep
    readers: dict[str, Reader]
    grids: list[Grid]


@dataclass(frozen=True)
class ProbeEstimate:
    hours: dict[tuple[str, str], float]
    """By stage and by unit, `core` or `GPU`."""
    failure_count: int


def expand_sweep(
    path: Path, overrides: Sequence[str], experiment_names: Sequence[str]
) -> ExpandedSweep:
    """Load a sweep file and expand `experiment_names`, or all experiments, without reading data."""
    with prefix_errors(path):
        sweep = load_sweep(path.expanduser(), overrides)
        readers = build_readers(sweep)
        return ExpandedSweep(path, sweep, readers, expand_grids(sweep, readers, experiment_names))


def plan_sweep(expanded: ExpandedSweep) -> list[CellPlan]:
    with prefix_errors(expanded.path), open_progress_display() as display:
        return plan_cells(expanded.grids, expanded.readers, display.update_count)


def probe_sweep(sweep: Sweep, plans: list[CellPlan]) -> ProbeEstimate:
    """Estimate the cost of `plans` from a few episodes of each cell, and store no result."""
    with Cluster() as cluster:
        precision = cluster.get_precision() if sweep.precision == "auto" else sweep.precision
        plans = [plan.apply_precision(precision) for plan in plans]
        with open_progress_display() as display:
            dependencies = DependencyScheduler(JobQueue(), JobProgress(display))
            probes = ProbeScheduler(plans, dependencies, cluster.get_resources(sweep.group_size))
            _execute_queue(dependencies, plans, sweep, cluster, cluster.temporary_directory)
    return ProbeEstimate(dict(probes.hours), probes.failure_count)


def execute_sweep(
    expanded: ExpandedSweep, results_path: Path | None, keep_ids: Sequence[str]
) -> ReportResult:
    """Run the pending trials and update the report.

    Args:
        results_path: The results directory. Default: `runs/<name>`.
        keep_ids: Id prefixes of finished trials to retrain so that their models are saved.
    """
    sweep = expanded.sweep
    results_path = results_path or Path("runs", sweep.name)
    with lock_directory(results_path):
        plans = plan_sweep(expanded)
        with Cluster() as cluster:
            directory = _open_results_directory(results_path, sweep, cluster)
            precision = (
                directory.metadata.precision if sweep.precision == "auto" else sweep.precision
            )
            plans = [plan.apply_precision(precision) for plan in plans]
            _run_trials(plans, sweep, directory, cluster, keep_ids)
        # The analysis modules are slow to import, and `--plan` does not need them.
        from orchestrator.reporting.writer import update_report

        experiment_names = [grid.name for grid in expanded.grids]
        return update_report(directory, experiment_names, only_if_changed=True)


def _open_results_directory(path: Path, sweep: Sweep, cluster: Cluster) -> ResultsDirectory:
    if not ResultsDirectory.exists_at(path):
        precision = cluster.get_precision() if sweep.precision == "auto" else sweep.precision
        return ResultsDirectory.create(path, sweep.name, precision, sweep.tracking_uri)
    directory = ResultsDirectory.open(path)
    if directory.metadata.tracking_uri == sweep.tracking_uri:
        return directory
    if directory.database.exists():
        raise InputError(
            f"{path} stores its runs in a local database, but tracking_uri={sweep.tracking_uri}. "
            "Remove `tracking_uri`, or set another --out."
        )
    if sweep.tracking_uri is None:
        return directory
    metadata = directory.metadata.model_copy(update={"tracking_uri": sweep.tracking_uri})
    return replace(directory, metadata=metadata).save_metadata()


def _run_trials(
    plans: list[CellPlan],
    sweep: Sweep,
    directory: ResultsDirectory,
    cluster: Cluster,
    keep_ids: Sequence[str],
) -> None:
    # Optuna is slow to import, and neither `--plan` nor invalid input should wait for it.
    from orchestrator.scheduling.grid import GridScheduler
    from orchestrator.scheduling.trial_repository import TrialRepository

    store = RunStore(directory)
    repository = TrialRepository(store)
    with prefix_errors("--keep"):
        retrain_ids = repository.find_trials_without_models(keep_ids)
    with open_progress_display() as display:
        dependencies = DependencyScheduler(JobQueue(), JobProgress(display))
        scheduler = GridScheduler(plans, sweep, repository, dependencies, retrain_ids)
        scheduler.start()
        if unplanned_ids := retrain_ids - scheduler.submitted_ids:
            raise InputError(
                f"--keep: trial {unplanned_ids.pop()} ran with other settings or data than this "
                "sweep has. Pass the sweep file and the --set options that it ran with."
            )
        if dependencies.queue:
            store.get_experiment_id("grid", create=True)  # Raises tracking errors before training.
            _execute_queue(dependencies, plans, sweep, cluster, directory.path.resolve())


def _execute_queue(
    dependencies: DependencyScheduler,
    plans: list[CellPlan],
    sweep: Sweep,
    cluster: Cluster,
    working_directory: Path,
) -> None:
    job_progress = dependencies.job_progress

    def update_heartbeat(job_names: list[str]) -> None:
        write_heartbeat(working_directory, job_names, job_progress.update_display())

    update_heartbeat([])
    resources = cluster.get_resources(sweep.group_size)
    resources.check_threads(max(plan.spec.threads for plan in plans))
    if resources.gpu_count:
        dependencies.queue.use_gpu_estimates()
        job_progress.has_gpu = True
    # Ray Tune is slow to import, and Ray must be imported after the cluster sets its environment.
    from orchestrator.execution.tune_executor import run_jobs

    checkpoint_directory = working_directory / CHECKPOINTS
    run_jobs(dependencies.queue, cluster, resources, checkpoint_directory, update_heartbeat)
    for job_id in dependencies.finished_pretraining_ids:
        remove_checkpoints(checkpoint_directory, job_id)
