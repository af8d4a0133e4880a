"""Progress reporting for long operations."""

from collections.abc import Callable

ProgressCallback = Callable[[str, int, int], None]
"""Called with the description of an operation, its completed count and its total count."""


def ignore_progress(description: str, completed_count: int, total_count: int) -> None:
    """The `ProgressCallback` of callers that display no progress."""
