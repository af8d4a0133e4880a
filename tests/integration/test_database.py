import shutil
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import optuna
import pytest
from alembic import command
from mlflow.store.db.utils import _get_alembic_config, _get_latest_schema_revision

from data_prep.errors import InputError
from orchestrator.tracking import mlflow_sqlite
from orchestrator.tracking.results_directory import ResultsDirectory, build_sqlite_uri
from orchestrator.tracking.run_store import NewRun, RunStore
from orchestrator.tuning.storage import archive_study


@pytest.fixture
def store(tmp_path):
    store = RunStore(ResultsDirectory.create(tmp_path / "results", "it's", "fp32", None))
    run = NewRun("a", "a", metrics={"x": 0.25}, curves={"y": [(1, 3.0), (2, 2.0)]})
    store.write_run("grid", run)
    return store


@pytest.fixture
def untested_revision(monkeypatch):
    """Simulate an installed MLflow whose schema revision is untested."""
    monkeypatch.setattr(mlflow_sqlite, "TESTED_REVISIONS", {})


def reopen_with_another_mlflow_version(store, *statements):
    with closing(sqlite3.connect(store.directory.database)) as database, database:
        for statement in ("PRAGMA user_version = 1", *statements):
            database.execute(statement)
    return RunStore(store.directory)


def open_copy(store, path):
    return RunStore(ResultsDirectory.open(shutil.copytree(store.directory.path, path)))


def test_schema_revision_of_the_installed_mlflow_is_listed_as_tested():
    assert _get_latest_schema_revision() in mlflow_sqlite.TESTED_REVISIONS


def test_read_runs_returns_the_same_runs_as_the_client(store):
    store.write_run("grid", NewRun("b", "b", failed=True, seconds=60, tags={"error": "é"}))
    store.write_run("tuning", NewRun("c", "c", metrics={"x": float("nan")}))
    store.delete_run(store.write_run("grid", NewRun("d", "d")))
    store.client.create_run(store.get_experiment_id("grid"))  # A run of another program.
    assert mlflow_sqlite.query_runs(store.directory, "it's")
    assert [run.key for run in store.read_runs("grid")] == ["b", "a"]
    assert list(store.read_runs("grid")) == list(store.search_runs("grid"))
    assert [str(run.metrics) for run in store.read_runs("tuning")] == ["{'x': nan}"]


def test_run_store_reads_runs_with_the_client_when_the_revision_is_untested(
    store, untested_revision, monkeypatch
):
    statements = Mock()
    connect = sqlite3.connect

    def connect_with_trace(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(statements)
        return database

    monkeypatch.setattr(mlflow_sqlite, "sqlite3", Mock(connect=connect_with_trace))
    reopened = RunStore(store.directory)
    reopened.write_run("grid", NewRun("b", "b"))
    assert [run.metrics for run in reopened.read_runs("grid")] == [{"x": 0.25, "y": 2.0}, {}]
    assert {call.args[0] for call in statements.call_args_list} == {
        "BEGIN",
        "COMMIT",
        "PRAGMA user_version",
        "SELECT version_num FROM alembic_version",
        "SELECT artifact_location FROM experiments WHERE experiment_id = 0",
    }


def test_moved_directory_opens_when_the_revision_is_untested(store, untested_revision, tmp_path):
    moved = open_copy(store, tmp_path / "moved")
    run = moved.write_run("grid", NewRun("b", "b", artifacts={"file": b"content"}))
    assert (moved.directory.artifacts / f"grid/{run.run_id}/artifacts/file").exists()


@pytest.mark.parametrize("needs_migration", [False, True])
def test_moved_directory_receives_new_artifacts(store, needs_migration, tmp_path):
    moved = open_copy(store, tmp_path / "moved")
    if needs_migration:
        moved = reopen_with_another_mlflow_version(moved)
    run = moved.write_run("grid", NewRun("b", "b", artifacts={"file": b"content"}))
    assert (moved.directory.artifacts / f"grid/{run.run_id}/artifacts/file").exists()


def test_read_runs_restores_a_deleted_experiment(store):
    store.client.delete_experiment(store.get_experiment_id("grid"))
    assert [run.key for run in RunStore(store.directory).read_runs("grid")] == ["a"]


def test_archive_study_migrates_the_database_of_an_older_optuna(tmp_path):
    path = tmp_path / "optuna.db"
    archive_study(path, optuna.create_study(study_name="a"))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'v3.0.0.d'")
    with pytest.raises(RuntimeError, match="no longer compatible"):
        optuna.get_all_study_names(build_sqlite_uri(path))
    archive_study(path, optuna.create_study(study_name="b"))
    assert optuna.get_all_study_names(build_sqlite_uri(path)) == ["a", "b"]


def test_run_store_migrates_the_database_of_an_older_mlflow(store):
    command.downgrade(_get_alembic_config(build_sqlite_uri(store.directory.database)), "-1")
    reopened = reopen_with_another_mlflow_version(store)
    assert mlflow_sqlite.query_runs(store.directory, "it's") is None
    reopened.write_run("grid", NewRun("b", "b"))
    assert [run.metrics for run in reopened.search_runs("grid")] == [{"x": 0.25, "y": 2.0}, {}]
    with closing(sqlite3.connect(store.directory.database)) as database:
        (revision,) = database.execute("SELECT version_num FROM alembic_version").fetchone()
    assert revision == _get_latest_schema_revision()


def test_run_store_rejects_the_database_of_a_newer_mlflow_without_changing_it(store):
    statement = "UPDATE alembic_version SET version_num = 'future'"
    reopened = reopen_with_another_mlflow_version(store, statement)
    original_content = store.directory.database.read_bytes()
    with pytest.raises(InputError, match="Upgrade mlflow"):
        reopened.write_run("grid", NewRun("b", "b"))
    assert store.directory.database.read_bytes() == original_content
