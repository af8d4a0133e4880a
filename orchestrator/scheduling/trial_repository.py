"""The stored run of each trial and study."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.scheduling.run_builder import FAILURE_TAG, TUNED_TAG, TUNING_RESULT_TAG
from orchestrator.storage.local import remove_checkpoints
from orchestrator.tracking.model_registry import resolve_trial_id
from orchestrator.tracking.run_store import MODEL_BYTES_TAG, NewRun, RunStore, Section, StoredRun

INDEXED_TAGS = (FAILURE_TAG, TUNING_RESULT_TAG, TUNED_TAG, MODEL_BYTES_TAG)


class TrialRepository:
    """Indexes one run per id: the finished run if there is one, and otherwise the latest.

    Construction deletes incomplete runs, so it requires the lock of the results directory.
    """

    def __init__(self, store: RunStore) -> None:
        self.store = store
        self.total_model_bytes = 0
        self.has_results = False
        """Whether a grid trial had finished before this sweep started."""
        self._runs: dict[str, StoredRun] = {}
        for section in ("grid", "tuning"):
            for run in store.read_runs(section):
                if run.status in ("FINISHED", "FAILED"):
                    self._index_run(run)
                    self.has_results |= section == "grid" and run.status == "FINISHED"
                else:
                    store.delete_run(run)

    def get_run(self, key: str) -> StoredRun | None:
        """Return the run of a trial or study id, without metrics and with only `INDEXED_TAGS`."""
        return self._runs.get(key)

    def is_terminal(self, key: str) -> bool:
        """Return whether a trial has finished or diverged. A retry would diverge again."""
        run = self._runs.get(key)
        return bool(run and (run.status == "FINISHED" or run.tags.get(FAILURE_TAG) == "diverged"))

    def find_trials_without_models(self, id_prefixes: Sequence[str]) -> set[str]:
        keys = {resolve_trial_id(prefix, self._runs) for prefix in id_prefixes}
        return {key for key in keys if MODEL_BYTES_TAG not in self._runs[key].tags}

    def add_run(self, section: Section, run: NewRun) -> None:
        self._index_run(self.store.write_run(section, run))
        if self.is_terminal(run.key):
            remove_checkpoints(self.store.directory.checkpoints, run.key)

    def _index_run(self, run: StoredRun) -> None:
        if previous := self._runs.get(run.key):
            if previous.status == "FINISHED":
                self.store.delete_run(run)
                return
            self.store.delete_run(previous)
            self.total_model_bytes -= int(previous.tags.get(MODEL_BYTES_TAG, 0))
        self.total_model_bytes += int(run.tags.get(MODEL_BYTES_TAG, 0))
        tags = {name: run.tags[name] for name in INDEXED_TAGS if name in run.tags}
        self._runs[run.key] = replace(run, metrics={}, tags=tags)
