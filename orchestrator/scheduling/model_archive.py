"""Adds the models that workers upload to their runs, within the sweep's model budget."""

import logging
from collections.abc import Collection
from dataclasses import replace

from orchestrator.scheduling.trial_repository import TrialRepository
from orchestrator.storage.base import ArtifactKey
from orchestrator.storage.local import LocalArtifactStore, remove_checkpoints
from orchestrator.tracking.model_registry import build_model_artifacts
from orchestrator.tracking.run_store import FIGURES, MODEL_BYTES_TAG, PREDICTIONS, NewRun, StoredRun

logger = logging.getLogger(__name__)


class ModelArchive:
    """The models of `requested_ids` are saved even if they exceed `budget_bytes`."""

    def __init__(
        self, repository: TrialRepository, budget_bytes: float, requested_ids: Collection[str]
    ) -> None:
        self.requested_ids = requested_ids
        self._repository = repository
        self._budget_bytes = budget_bytes
        self._checkpoint_directory = repository.store.directory.checkpoints
        self._staging_store = LocalArtifactStore(self._checkpoint_directory)

    @property
    def remaining_bytes(self) -> float:
        return self._budget_bytes - self._repository.total_model_bytes

    def attach_model(self, run: NewRun) -> NewRun:
        """Return `run` with its uploaded model, if there is one and it fits the budget."""
        path = self._staging_store.get_path(ArtifactKey("model", run.key))
        if run.failed or not path.exists():
            return run
        byte_count = path.stat().st_size
        if byte_count > self.remaining_bytes and run.key not in self.requested_ids:
            return run
        return replace(
            run,
            artifacts={**run.artifacts, **build_model_artifacts(path)},
            tags={**run.tags, MODEL_BYTES_TAG: str(byte_count)},
        )

    def backfill_model(self, finished_run: StoredRun, rerun: NewRun) -> None:
        """Add the model and figures of `rerun` to `finished_run`, whose scores do not change."""
        store = self._repository.store
        if MODEL_BYTES_TAG in rerun.tags:
            artifacts = dict(rerun.artifacts)
            if artifacts.pop(PREDICTIONS) != store.read_artifact(finished_run.run_id, PREDICTIONS):
                logger.warning(
                    "%s predicts differently on this hardware. Its stored scores are unchanged.",
                    rerun.name,
                )
            store.log_artifacts(finished_run.run_id, artifacts)
            for name in (FIGURES, MODEL_BYTES_TAG):
                if name in rerun.tags:
                    store.client.set_tag(finished_run.run_id, name, rerun.tags[name])
        remove_checkpoints(self._checkpoint_directory, rerun.key)
