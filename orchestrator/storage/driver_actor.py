"""The driver's file system, accessed from other nodes through a Ray actor.

Ray is imported inside the methods: it is slow to import, and reads its network settings on import.
"""

import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data_prep.cache import get_cache_root
from orchestrator.storage.base import ArtifactKey
from orchestrator.storage.local import CHUNK_BYTES, LocalArtifactStore


class DriverActorStore:
    """Starts a `LocalArtifactStore` as an actor on the calling node. Ray must be initialized."""

    def __init__(self, checkpoint_directory: Path) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        node_id = ray.get_runtime_context().get_node_id()
        strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
        make_actor_class = ray.remote(num_cpus=0, max_restarts=-1, scheduling_strategy=strategy)
        actor_class = make_actor_class(LocalArtifactStore)
        self._actor = actor_class.remote(checkpoint_directory, get_cache_root())

    def has_artifact(self, key: ArtifactKey) -> bool:
        return bool(_get_result(self._actor.has_artifact.remote(key)))

    def read_chunks(self, key: ArtifactKey) -> Iterator[bytes]:
        offset = 0
        while chunk := _get_result(self._actor.read_chunk.remote(key, offset)):
            offset += len(chunk)
            yield chunk

    def write_artifact(self, key: ArtifactKey, content: bytes) -> None:
        upload_id = uuid.uuid4().hex
        for start in range(0, max(len(content), 1), CHUNK_BYTES):
            end = start + CHUNK_BYTES
            is_last = end >= len(content)
            _get_result(
                self._actor.append_chunk.remote(key, upload_id, content[start:end], is_last)
            )


def _get_result(object_ref: Any) -> Any:
    import ray

    try:
        return ray.get(object_ref)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None  # Ray's wrapper puts a traceback into the message.
