import errno
import json
from pathlib import Path
from unittest.mock import Mock

import pytest

from data_prep.cache import get_cache_path
from learners.engine import checkpoints
from orchestrator.jobs import grid_trial, queue
from orchestrator.jobs.base import execute_jobs
from orchestrator.jobs.grid_trial import ArtifactOptions, GridTrial
from orchestrator.jobs.placement import ClusterResources
from orchestrator.planning.data_splits import TrialDataSpec
from orchestrator.scheduling.run_builder import UPLOAD_ERROR_TAG, build_grid_run
from orchestrator.storage import local
from orchestrator.storage.base import ArtifactKey
from orchestrator.storage.job_storage import JobStorage
from orchestrator.storage.local import LocalArtifactStore, remove_checkpoints
from tests.builders import CPU, build_spec, build_trial_data

DISK_FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "CHUNK_BYTES", 4)
    return LocalArtifactStore(tmp_path / "checkpoints", cache_directory=tmp_path)


def test_checkpoint_store_returns_the_latest_write_until_it_is_removed(store, tmp_path):
    checkpoint_store = JobStorage(store).get_checkpoint_store("abc")
    assert checkpoint_store.read() is None
    for content in (b"0123456789", b"01234567"):
        checkpoint_store.write(content)
        assert checkpoint_store.read() == content
    remove_checkpoints(tmp_path / "checkpoints", "abc")
    assert checkpoint_store.read() is None


def test_chunked_upload_is_invisible_until_its_last_chunk(store):
    key = ArtifactKey("model", "abc")
    store.append_chunk(key, "upload", b"0123", is_last=False)
    assert not store.has_artifact(key)
    store.append_chunk(key, "upload", b"45", is_last=True)
    assert [store.read_chunk(key, offset) for offset in (0, 4, 6)] == [b"0123", b"45", b""]
    assert not store.has_artifact(ArtifactKey("checkpoint", "abc"))


def test_download_missing_copies_a_file_into_the_cache_once(store, tmp_path):
    (tmp_path / "download.bin").write_bytes(b"0123456789")
    JobStorage(store).download_missing(["download.bin"])
    (tmp_path / "download.bin").unlink()
    JobStorage(store).download_missing(["download.bin"])
    assert get_cache_path("download.bin").read_bytes() == b"0123456789"


def test_failed_upload_keeps_the_previous_checkpoint_and_no_temporary_file(
    store, tmp_path, monkeypatch
):
    storage = JobStorage(store)
    checkpoint_store = storage.get_checkpoint_store("abc")
    checkpoint_store.write(b"first")
    monkeypatch.setattr(Path, "replace", Mock(side_effect=DISK_FULL))
    checkpoint_store.write(b"second")
    assert checkpoint_store.read() == b"first"
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["abc"]
    assert storage.upload_errors == {"checkpoint": str(DISK_FULL)}


def test_grid_trial_keeps_its_scores_and_reports_failed_uploads_when_the_disk_is_full(
    store, monkeypatch, caplog
):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(store, "write_artifact", Mock(side_effect=DISK_FULL))
    monkeypatch.setattr(grid_trial, "serialize_model", Mock(return_value=b"weights"))
    monkeypatch.setattr(GridTrial, "input_keys", [])
    monkeypatch.setattr(GridTrial, "open_data", lambda self, device: build_trial_data(self.spec))
    monkeypatch.setattr(queue.logger, "handlers", [caplog.handler])  # The CLI stops propagation.
    spec = build_spec("relationnet", frozen=True, train_episodes=4)
    options = ArtifactOptions(None, include_model=True, include_figures=False, include_images=False)
    job = GridTrial("abc", "seed=0", spec, TrialDataSpec(None, None, None, 14, False), 0, options)
    job_queue = queue.JobQueue()
    results = []
    job_queue.add(job, queue.Priority.GRID, results.append)
    (queued,) = job_queue.take_batch(ClusterResources(1, 1, 16 << 30)).jobs

    ((_, result),) = execute_jobs([job], CPU, store, max_group_size=1, gpu_fraction=0)
    job_queue.handle_result(queued, result)

    run = build_grid_run(job, results[0], {}, {label: str(label) for label in range(14)})
    assert not run.failed, run.tags["error"]
    assert "recall" in run.metrics
    expected = {"checkpoint": str(DISK_FULL), "model": str(DISK_FULL)}
    assert json.loads(run.tags[UPLOAD_ERROR_TAG]) == expected
    for namespace in expected:
        assert f"The {namespace} of seed=0 was not saved: {DISK_FULL}" in caplog.messages
