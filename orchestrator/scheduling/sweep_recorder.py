"""Updates the sweep record as the hyperparameters and trial ids of its cells become known."""

import io
from collections.abc import Sequence

import numpy as np

from data_prep.datasets.dataset import Dataset
from data_prep.preprocessing.transforms import load_preprocessing_example
from orchestrator.config.schema import Sweep
from orchestrator.planning.experiment_records import (
    build_cell_record,
    build_experiment_record,
)
from orchestrator.planning.plan import CellPlan
from orchestrator.scheduling.trial_repository import TrialRepository
from orchestrator.tracking.records import ExperimentRecord, SweepRecord
from orchestrator.tracking.results_directory import FORMAT
from orchestrator.tracking.sweep_run import SweepRun


def can_include_images(sweep: Sweep, dataset: Dataset) -> bool:
    return sweep.pictures or dataset.manifest.is_synthetic


class SweepRecorder:
    """Experiments that are in `sweep` but not in `plans` keep their stored records."""

    def __init__(
        self, plans: Sequence[CellPlan], sweep: Sweep, repository: TrialRepository
    ) -> None:
        self.cells = {plan: build_cell_record(plan) for plan in plans}
        self._run = SweepRun(repository.store)
        self._unsaved_artifacts: dict[str, bytes] = {}
        stored_record = self._run.load_record()
        experiments = dict(stored_record.experiments) if stored_record else {}
        for grid in dict.fromkeys(plan.grid for plan in plans):
            record = self._build_experiment([plan for plan in plans if plan.grid is grid], sweep)
            previous = experiments.get(grid.name)
            if previous and previous.prespecification == record.prespecification:
                record.declared_late = previous.declared_late
            else:
                record.declared_late = repository.has_results
            experiments[grid.name] = record
        self._record = SweepRecord(
            format=FORMAT,
            name=repository.store.directory.metadata.name,
            experiments={
                name: experiments[name] for name in sweep.experiments if name in experiments
            },
        )

    def save_record(self) -> None:
        self._run.save_record(self._record, self._unsaved_artifacts)
        self._unsaved_artifacts = {}

    def _build_experiment(self, plans: list[CellPlan], sweep: Sweep) -> ExperimentRecord:
        record = build_experiment_record(plans, [self.cells[plan] for plan in plans])
        splits = plans[0].splits
        dataset = splits.test_dataset
        self._unsaved_artifacts[record.dataset_table] = dataset.anonymized_csv.encode()
        if can_include_images(sweep, dataset):
            record.example = f"example-{dataset.id}.npz"
            row = splits.test_rows["original"].iloc[0]
            self._unsaved_artifacts[record.example] = _serialize_example(dataset, row)
        return record


def _serialize_example(dataset: Dataset, row: int) -> bytes:
    path = dataset.manifest.table["path"].iloc[row]
    before, after = load_preprocessing_example(path, dataset.reader.preprocessor)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, format=FORMAT, before=before, after=after)
    return buffer.getvalue()
