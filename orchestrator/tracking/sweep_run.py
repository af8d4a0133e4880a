"""The MLflow run that stores a sweep's record and its report."""

from collections.abc import Mapping

import numpy as np

from data_prep.hashing import compute_digest
from orchestrator.tracking.records import SweepRecord
from orchestrator.tracking.run_store import NewRun, RunStore

RECORD_TAG = "shotsweep.record"
"""Its value is the artifact name of the current record."""


class SweepRun:
    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._stored_runs = list(store.read_runs("sweep"))
        self._run = next((run for run in self._stored_runs if run.status == "FINISHED"), None)
        self._record_name = self._run.tags.get(RECORD_TAG) if self._run else None

    def load_record(self) -> SweepRecord | None:
        if not self._record_name:
            return None
        return SweepRecord.model_validate_json(self.read_artifact(self._record_name))

    def save_record(self, record: SweepRecord, artifacts: Mapping[str, bytes]) -> None:
        """Store `record` under a new name and then update the tag, which makes it atomic."""
        if self._run is None:
            for incomplete_run in self._stored_runs:
                self._store.delete_run(incomplete_run)
            self._run = self._store.write_run("sweep", NewRun("sweep", f"{record.name} summary"))
        content = record.model_dump_json()
        name = f"record-{compute_digest(content)}.json"
        if name != self._record_name:  # The record refers to `artifacts` by content digest.
            self._store.log_artifacts(self._run.run_id, {**artifacts, name: content.encode()})
            self._store.client.set_tag(self._run.run_id, RECORD_TAG, name)
            self._record_name = name

    def read_artifact(self, name: str) -> bytes:
        assert self._run
        return self._store.read_artifact(self._run.run_id, name)

    def read_arrays(self, name: str) -> dict[str, np.ndarray]:
        assert self._run
        return self._store.read_arrays(self._run.run_id, name)

    def log_artifact(self, name: str, content: bytes) -> None:
        assert self._run
        self._store.log_artifacts(self._run.run_id, {name: content})
