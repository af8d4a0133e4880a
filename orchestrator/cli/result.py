"""Exit statuses, and the result file through which `orchestrator.api` reads a command's error."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path


class ExitStatus(IntEnum):
    SUCCESS = 0
    TRIALS_FAILED = 1
    INVALID_INPUT = 2
    INTERRUPTED = 130


@dataclass(frozen=True)
class CommandResult:
    exit_status: int
    error: str | None = None


def write_result(path: Path, result: CommandResult) -> None:
    with suppress(OSError):  # On a full disk, the exit status must still reach the caller.
        path.write_text(json.dumps(asdict(result)), encoding="utf-8")


def read_result(path: Path) -> CommandResult | None:
    """Return None if the command crashed or could not write the file."""
    try:
        return CommandResult(**json.loads(path.read_bytes()))
    except FileNotFoundError, json.JSONDecodeError:
        return None
