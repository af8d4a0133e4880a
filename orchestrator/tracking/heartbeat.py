"""The current state of a running sweep, saved in its results directory for `status`."""

import os
import time
from pathlib import Path

import psutil
from pydantic import BaseModel

from data_prep.filesystem import write_atomically

HEARTBEAT_FILE = "activity.json"
START_TIME_TOLERANCE_SECONDS = 2


class Heartbeat(BaseModel):
    process: int
    """The driver's process id."""
    process_started: float
    """Distinguishes the driver from a later process with the same id."""
    running: list[str]
    ends_at: float | None


def write_heartbeat(directory: Path, running: list[str], remaining_seconds: float | None) -> None:
    heartbeat = Heartbeat(
        process=os.getpid(),
        process_started=psutil.Process().create_time(),
        running=running,
        ends_at=None if remaining_seconds is None else time.time() + remaining_seconds,
    )
    with write_atomically(directory / HEARTBEAT_FILE) as temporary_path:
        temporary_path.write_text(heartbeat.model_dump_json())


def read_heartbeat(directory: Path) -> Heartbeat | None:
    """Return None unless the driver that wrote the heartbeat is running on this machine."""
    try:
        heartbeat = Heartbeat.model_validate_json((directory / HEARTBEAT_FILE).read_bytes())
        driver = psutil.Process(heartbeat.process)
        if abs(driver.create_time() - heartbeat.process_started) >= START_TIME_TOLERANCE_SECONDS:
            return None
        return None if driver.status() == psutil.STATUS_ZOMBIE else heartbeat
    except FileNotFoundError, psutil.NoSuchProcess:
        return None
