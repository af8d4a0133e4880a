"""The downloads and uploads of one job."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock

from data_prep.cache import ensure_cached, get_cache_path
from orchestrator.storage.base import ArtifactKey, ArtifactStore, Namespace


class JobStorage:
    """Collects upload errors instead of raising them, so that a full disk discards no scores.

    The output of workers is not displayed, so the driver receives the errors in the job's result.
    """

    def __init__(self, store: ArtifactStore) -> None:
        self._store = store
        self.upload_errors: dict[Namespace, str] = {}
        """The latest error message of each namespace."""

    def download_missing(self, cache_keys: Iterable[str]) -> None:
        """Copy files into this node's cache, once for all of its workers."""
        for cache_key in cache_keys:
            if not (path := get_cache_path(cache_key)).exists():
                with FileLock(f"{path}.lock"):
                    ensure_cached(cache_key, partial(self._download_file, cache_key))

    def read_artifact(self, key: ArtifactKey) -> bytes | None:
        return b"".join(self._store.read_chunks(key)) if self._store.has_artifact(key) else None

    def upload_artifact(self, key: ArtifactKey, content: bytes) -> None:
        try:
            self._store.write_artifact(key, content)
        except OSError as error:
            self.upload_errors[key.namespace] = str(error)

    def get_checkpoint_store(self, trial_id: str) -> TrialCheckpointStore:
        return TrialCheckpointStore(self, ArtifactKey("checkpoint", trial_id))

    def _download_file(self, cache_key: str, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self._store.read_chunks(ArtifactKey("cache", cache_key)))


@dataclass(frozen=True)
class TrialCheckpointStore:
    """Implements `learners.engine.checkpoints.CheckpointStore`."""

    storage: JobStorage
    key: ArtifactKey

    def read(self) -> bytes | None:
        return self.storage.read_artifact(self.key)

    def write(self, content: bytes) -> None:
        self.storage.upload_artifact(self.key, content)
