"""The progress of a sweep's jobs."""

from collections import Counter

from orchestrator.jobs.resources import ResourceEstimate
from orchestrator.progress import ProgressDisplay


class JobProgress:
    """Counts jobs by type, and weights them by their estimated time to report the progress."""

    def __init__(self, display: ProgressDisplay) -> None:
        self.has_gpu = False
        self._display = display
        self._total_counts: Counter[str] = Counter()
        self._finished_counts: Counter[str] = Counter()
        # By `has_gpu`, which is unknown until the cluster is needed.
        self._total_seconds = {False: 0.0, True: 0.0}
        self._finished_seconds = {False: 0.0, True: 0.0}

    def add_jobs(self, job_type: str, estimate: ResourceEstimate, job_count: int = 1) -> None:
        """Add to the total. A negative `job_count` removes jobs that are already finished."""
        self._total_counts[job_type] += job_count
        for has_gpu in self._total_seconds:
            self._total_seconds[has_gpu] += estimate.get_seconds(has_gpu) * job_count

    def finish_job(self, job_type: str, estimate: ResourceEstimate) -> None:
        self._finished_counts[job_type] += 1
        for has_gpu in self._finished_seconds:
            self._finished_seconds[has_gpu] += estimate.get_seconds(has_gpu)
        self.update_display()

    def update_display(self) -> float | None:
        """Return the remaining seconds, if they can be estimated."""
        counts = (
            f"{self._finished_counts[job_type]:,}/{total_count:,} {job_type}"
            for job_type, total_count in self._total_counts.items()
            if total_count
        )
        total_seconds = max(self._total_seconds[self.has_gpu], 1e-9)
        fraction = self._finished_seconds[self.has_gpu] / total_seconds
        return self._display.update_fraction("Running", fraction, ", ".join(counts))
