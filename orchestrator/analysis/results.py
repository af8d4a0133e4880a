"""Joins the sweep record with its stored runs. Runs that the record omits are ignored."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from data_prep.errors import InputError
from orchestrator.analysis.formatting import format_value
from orchestrator.analysis.statistics import SampleSummary, summarize_sample
from orchestrator.tracking.records import CellRecord, ExperimentRecord
from orchestrator.tracking.run_store import RunStore, StoredRun
from orchestrator.tracking.sweep_run import SweepRun

SHOTS_AXIS = "shots"
LABEL_AXES = ("backbone", "learner")


@dataclass(frozen=True, eq=False)
class CellResults:
    record: CellRecord
    runs: dict[int, StoredRun]
    """Finished and failed runs by seed. Pending trials are absent."""

    @property
    def shots(self) -> int:
        return int(self.record.coordinates[SHOTS_AXIS] or 0)

    @cached_property
    def finished_runs(self) -> dict[int, StoredRun]:
        return {seed: run for seed, run in self.runs.items() if run.status == "FINISHED"}

    @property
    def failed_count(self) -> int:
        return len(self.runs) - len(self.finished_runs)

    @property
    def pending_count(self) -> int:
        return len(self.record.trials) - len(self.runs)

    def get_values_by_seed(self, metric: str) -> dict[int, float]:
        runs = self.finished_runs
        return {seed: run.metrics[metric] for seed, run in runs.items() if metric in run.metrics}

    def summarize_metric(self, metric: str) -> SampleSummary:
        return summarize_sample(list(self.get_values_by_seed(metric).values()))

    def find_run_with_tag(self, tag: str) -> StoredRun | None:
        return next((run for run in self.finished_runs.values() if tag in run.tags), None)


@dataclass(frozen=True)
class ExperimentResults:
    name: str
    record: ExperimentRecord
    cells: list[CellResults]

    @property
    def seeds(self) -> list[int]:
        return list(self.cells[0].record.trials)

    @cached_property
    def varied_axes(self) -> list[str]:
        """The axes that have more than one value."""
        return [
            axis
            for axis in self.record.axes
            if len({cell.record.coordinates[axis] for cell in self.cells}) > 1
        ]

    @property
    def prespecified_cells(self) -> list[CellResults]:
        """The cells selected by `primary.cell` and `primary.against`, if those keys are set."""
        return [self.cells[index] for index in self.record.declared]

    def format_cell_label(
        self, cell: CellResults, excluded_axes: Collection[str] = (SHOTS_AXIS,)
    ) -> str:
        """Identify `cell` by its backbone, its learner and its values on the varied axes."""
        included_axes = {*LABEL_AXES, *self.varied_axes}.difference(excluded_axes)
        return " ".join(
            str(value) if axis in LABEL_AXES else f"{axis}={format_value(value)}"
            for axis, value in cell.record.coordinates.items()
            if value is not None and axis in included_axes
        )


def load_results(store: RunStore) -> list[ExperimentResults]:
    record = SweepRun(store).load_record()
    if record is None:
        raise InputError(
            f"The results directory {store.directory.path} contains no trials. Run its sweep first."
        )
    runs: dict[str | None, StoredRun] = {}
    for run in store.read_runs("grid"):
        if run.status == "FINISHED" or (run.status == "FAILED" and run.key not in runs):
            runs[run.key] = run

    def join_runs(cell: CellRecord) -> CellResults:
        return CellResults(
            cell, {seed: runs[key] for seed, key in cell.trials.items() if key in runs}
        )

    return [
        ExperimentResults(name, experiment, [join_runs(cell) for cell in experiment.cells])
        for name, experiment in record.experiments.items()
    ]
