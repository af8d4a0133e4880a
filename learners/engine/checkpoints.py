"""Periodically saves the state of a trial, so that it can resume with the same result."""

import io
import time
from collections.abc import Callable
from typing import Any, Protocol

import torch

INTERVAL_SECONDS = 240.0
VERSION = 2  # Increase it when a phase changes its state. Release 0.1.0 stored no version.


class CheckpointStore(Protocol):
    """Holds the latest checkpoint of one trial."""

    def read(self) -> bytes | None: ...

    def write(self, content: bytes) -> None: ...


class Checkpointer:
    """Each phase of a trial registers its state, and calls `save_if_due` where it is consistent."""

    def __init__(self, store: CheckpointStore | None = None) -> None:
        self._store = store
        self._restored = _deserialize(store.read() if store else None)
        self._saved_at = time.monotonic()
        self._state_getters: dict[str, Callable[[], Any]] = {}

    def register_state(self, phase: str, get_state: Callable[[], Any]) -> Any:
        """Include `phase` in later checkpoints. Return its restored state, or None."""
        self._state_getters[phase] = get_state
        return self._restored.pop(phase, None)

    def save_if_due(self) -> None:
        if self._store and time.monotonic() - self._saved_at >= INTERVAL_SECONDS:
            states = {phase: get_state() for phase, get_state in self._state_getters.items()}
            buffer = io.BytesIO()
            torch.save({"version": VERSION, **states}, buffer)
            self._store.write(buffer.getvalue())
            self._saved_at = time.monotonic()


def _deserialize(content: bytes | None) -> dict[str, Any]:
    """Return no state for a corrupt checkpoint or another version, so that the trial restarts."""
    if not content:
        return {}
    try:
        states: dict[str, Any] = torch.load(io.BytesIO(content), "cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception:  # The zip reader and the unpickler raise many exception types.
        return {}
    return states if states.get("version") == VERSION else {}
