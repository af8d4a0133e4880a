"""Progress bars and remaining-time estimates."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from orchestrator.console import console

LOG_INTERVAL_SECONDS = 30
MIN_TIMED_FRACTION = 0.002  # Of the work, before the remaining time is estimated.


@dataclass(frozen=True)
class _Bar:
    task_id: TaskID
    start_time: float
    start_fraction: float


class ProgressDisplay:
    """Shows progress bars on a terminal, and otherwise a line every `LOG_INTERVAL_SECONDS`."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._bars: dict[str, _Bar] = {}
        self._last_log_time = time.monotonic()

    def update_count(self, task: str, completed: int, total: int) -> None:
        self.update_fraction(task, completed / total, f"{completed:,}/{total:,}")

    def update_fraction(self, task: str, fraction: float, detail: str) -> float | None:
        """Update the bar of `task`, and return the remaining seconds if they can be estimated."""
        remaining_seconds = None
        now = time.monotonic()
        if task not in self._bars:
            task_id = self._progress.add_task(task, total=1, detail="")
            self._bars[task] = _Bar(task_id, now, fraction)
        bar = self._bars[task]
        if not bar.start_fraction:  # Startup time would distort the rate, so timing excludes it.
            self._bars[task] = _Bar(bar.task_id, now, fraction)
        elif bar.start_fraction + MIN_TIMED_FRACTION < fraction < 1:
            elapsed_seconds = now - bar.start_time
            remaining_seconds = elapsed_seconds * (1 - fraction) / (fraction - bar.start_fraction)
            detail += f", about {timedelta(seconds=round(remaining_seconds))} remaining"
        self._progress.update(bar.task_id, completed=fraction, detail=detail)
        if not console.is_terminal and now - self._last_log_time > LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            console.print(f"{task}: {detail}")
        return remaining_seconds


@contextmanager
def open_progress_display() -> Iterator[ProgressDisplay]:
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as progress:
        yield ProgressDisplay(progress)
