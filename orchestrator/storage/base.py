"""The interface between jobs and the storage of their inputs and outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

Namespace = Literal["cache", "checkpoint", "model"]


@dataclass(frozen=True)
class ArtifactKey:
    namespace: Namespace
    name: str
    """A cache key, or the trial id of a checkpoint or a model."""


class ArtifactStore(Protocol):
    """Storage that all nodes can access. It is pickled and sent to each worker.

    Every method raises `OSError` if the storage fails.
    """

    def has_artifact(self, key: ArtifactKey) -> bool: ...

    def read_chunks(self, key: ArtifactKey) -> Iterator[bytes]:
        """Yield the content in chunks, because a cache file can be larger than a node's memory."""
        ...

    def write_artifact(self, key: ArtifactKey, content: bytes) -> None:
        """Create or replace an artifact atomically.

        Args:
            key: After a failed write, it still refers to its previous content, if any.
            content: The complete artifact.
        """
        ...
