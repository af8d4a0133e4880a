"""Artifacts on the local file system."""

import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from data_prep.cache import get_cache_root
from orchestrator.storage.base import ArtifactKey

CHUNK_BYTES = 32 << 20


class LocalArtifactStore:
    """The driver's cache and checkpoint directory.

    Models are staged in the checkpoint directory until the driver logs them to their runs.
    """

    def __init__(self, checkpoint_directory: Path, cache_directory: Path | None = None) -> None:
        self._checkpoint_directory = checkpoint_directory
        self._cache_directory = cache_directory or get_cache_root()

    def get_path(self, key: ArtifactKey) -> Path:
        match key.namespace:
            case "cache":
                return self._cache_directory / key.name
            case "checkpoint":
                return self._checkpoint_directory / key.name
            case "model":
                return self._checkpoint_directory / f"{key.name}.model"

    def has_artifact(self, key: ArtifactKey) -> bool:
        return self.get_path(key).exists()

    def read_chunks(self, key: ArtifactKey) -> Iterator[bytes]:
        with self.get_path(key).open("rb") as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")

    def write_artifact(self, key: ArtifactKey, content: bytes) -> None:
        self.append_chunk(key, uuid.uuid4().hex, content, is_last=True)

    def read_chunk(self, key: ArtifactKey, offset: int) -> bytes:
        with self.get_path(key).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)

    def append_chunk(self, key: ArtifactKey, upload_id: str, chunk: bytes, is_last: bool) -> None:
        """Append to the temporary file of `upload_id`. After the last chunk, it replaces `key`."""
        path = self.get_path(key)
        path.parent.mkdir(exist_ok=True)
        # With this prefix, `remove_checkpoints` also deletes the uploads of killed workers.
        temporary_path = path.with_name(f"{path.name}.{upload_id}")
        try:
            with temporary_path.open("ab") as file:
                file.write(chunk)
            if is_last:
                temporary_path.replace(path)
        except OSError:
            temporary_path.unlink(missing_ok=True)  # The trial's scores need the disk space.
            raise


def remove_checkpoints(checkpoint_directory: Path, trial_id: str) -> None:
    """Delete a trial's checkpoint, its staged model and its incomplete uploads."""
    for path in checkpoint_directory.glob(f"{trial_id}*"):
        path.unlink(missing_ok=True)
