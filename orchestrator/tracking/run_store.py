"""Reads and writes complete MLflow runs."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from orchestrator.tracking.mlflow_sqlite import query_runs
from orchestrator.tracking.results_directory import FORMAT, ResultsDirectory

Section = Literal["grid", "tuning", "sweep"]

KEY_TAG = "shotsweep.id"
DIRECTORY_TAG = "shotsweep.folder"
FORMAT_TAG = "shotsweep.format"
MODEL_BYTES_TAG = "model_bytes"
PREDICTIONS = "predictions.npz"
FIGURES = "figures.npz"
"""The name of an artifact, and of the tag that marks the runs that have it."""
PAGE_SIZE = 1000


@dataclass(frozen=True)
class NewRun:
    key: str
    """The id of a trial or a study. MLflow assigns the run id."""
    name: str
    failed: bool = False
    seconds: float = 0.0
    parameters: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    curves: Mapping[str, list[tuple[int, float]]] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    artifacts: Mapping[str, bytes | Path] = field(default_factory=dict)


@dataclass(frozen=True)
class StoredRun:
    run_id: str
    key: str
    status: str
    metrics: Mapping[str, float]
    tags: Mapping[str, str]


class RunStore:
    """Each section is an MLflow experiment, so that the grid's experiment contains only trials."""

    def __init__(self, directory: ResultsDirectory) -> None:
        self.directory = directory
        self._experiment_ids: dict[Section, str] = {}

    @cached_property
    def client(self) -> Any:
        from orchestrator.tracking.mlflow_client import create_client  # MLflow is slow to import.

        return create_client(self.directory)

    def get_experiment_id(self, section: Section, *, create: bool = False) -> str | None:
        if section not in self._experiment_ids:
            name = self._get_experiment_name(section)
            if experiment := self.client.get_experiment_by_name(name):
                if experiment.lifecycle_stage == "deleted":
                    self.client.restore_experiment(experiment.experiment_id)
                self._experiment_ids[section] = experiment.experiment_id
            elif create:
                is_remote = bool(self.directory.metadata.tracking_uri)
                location = None if is_remote else (self.directory.artifacts / section).as_uri()
                self._experiment_ids[section] = self.client.create_experiment(
                    name,
                    artifact_location=location,
                    tags={"mlflow.experimentKind": "custom_model_development"},
                )
        return self._experiment_ids.get(section)

    def read_runs(self, section: Section) -> Iterator[StoredRun]:
        """Yield this directory's runs, oldest first."""
        rows = query_runs(self.directory, self._get_experiment_name(section))
        if rows is None:
            return self.search_runs(section)
        return (
            StoredRun(row.run_id, row.tags[KEY_TAG], row.status, row.metrics, row.tags)
            for row in rows
            if row.tags.get(DIRECTORY_TAG) == self.directory.metadata.id
        )

    def search_runs(self, section: Section) -> Iterator[StoredRun]:
        """Yield the same runs as `read_runs`, through MLflow's client."""
        experiment_id = self.get_experiment_id(section)
        page_token = None
        while experiment_id:
            page = self.client.search_runs(
                [experiment_id],
                f"tags.`{DIRECTORY_TAG}` = '{self.directory.metadata.id}'",
                max_results=PAGE_SIZE,
                order_by=["attributes.start_time ASC"],
                page_token=page_token,
            )
            for run in page:
                tags = run.data.tags
                yield StoredRun(
                    run.info.run_id, tags[KEY_TAG], run.info.status, run.data.metrics, tags
                )
            if not (page_token := page.token):
                return

    def write_run(self, section: Section, run: NewRun) -> StoredRun:
        """Store a run. Its status is set last, so a terminated run is always complete."""
        from mlflow.entities import Metric, Param  # Slow to import.

        timestamp = int(time.time() * 1000)
        tags = {
            KEY_TAG: run.key,
            DIRECTORY_TAG: self.directory.metadata.id,
            FORMAT_TAG: str(FORMAT),
            **run.tags,
        }
        run_id = self.client.create_run(
            self.get_experiment_id(section, create=True),
            start_time=timestamp - int(run.seconds * 1000),
            tags=tags,
            run_name=run.name,
        ).info.run_id
        # Artifacts come first, because MLflow reads the entire run to find their location.
        self.log_artifacts(run_id, run.artifacts)
        points = [(name, 0, value) for name, value in run.metrics.items()]
        points += [(name, *point) for name, curve in run.curves.items() for point in curve]
        self.client.log_batch(
            run_id,
            metrics=[Metric(name, value, timestamp, step) for name, step, value in points],
            params=[Param(name, str(value)) for name, value in run.parameters.items()],
            synchronous=True,
        )
        status = "FAILED" if run.failed else "FINISHED"
        self.client.set_terminated(run_id, status)
        return StoredRun(run_id, run.key, status, run.metrics, tags)

    def delete_run(self, run: StoredRun) -> None:
        if run.status == "RUNNING":
            self.client.set_terminated(run.run_id, "KILLED")
        self.client.delete_run(run.run_id)

    def log_artifacts(self, run_id: str, artifacts: Mapping[str, bytes | Path]) -> None:
        if not artifacts:
            return
        with tempfile.TemporaryDirectory() as temporary_directory:
            for name, content in artifacts.items():
                path = Path(temporary_directory, name)
                path.parent.mkdir(exist_ok=True)
                if isinstance(content, Path):
                    path.symlink_to(content)
                else:
                    path.write_bytes(content)
            self.client.log_artifacts(run_id, temporary_directory)

    @contextmanager
    def open_artifact(self, run_id: str, name: str) -> Iterator[Path]:
        """Yield a local path of the artifact, which is valid until the block ends."""
        # The client would query the database and copy the file, which takes ten times as long.
        for section in ("grid", "sweep"):
            if (path := self.directory.artifacts / section / run_id / "artifacts" / name).exists():
                yield path
                return
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield Path(self.client.download_artifacts(run_id, name, temporary_directory))

    def read_artifact(self, run_id: str, name: str) -> bytes:
        with self.open_artifact(run_id, name) as path:
            return path.read_bytes()

    def read_arrays(self, run_id: str, name: str) -> dict[str, np.ndarray]:
        with self.open_artifact(run_id, name) as path, np.load(path) as arrays:
            return dict(arrays)

    def _get_experiment_name(self, section: Section) -> str:
        return self.directory.metadata.name + ("" if section == "grid" else f" ({section})")
