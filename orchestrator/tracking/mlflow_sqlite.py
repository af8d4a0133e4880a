"""All code that depends on the private schema of MLflow's SQLite database.

MLflow's client takes seconds to import and milliseconds per run, so runs are read with SQL. Those
queries run only if the database has one of `TESTED_REVISIONS`. The client cannot update artifact
paths after a move, so that runs on every revision, for the columns that exist.
"""

import math
import sqlite3
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from data_prep.errors import InputError
from data_prep.filesystem import write_atomically
from orchestrator.tracking.results_directory import ResultsDirectory, build_sqlite_uri

TESTED_REVISIONS = {"a8f7c2d654e9": "3.19"}
"""Alembic revisions that pass tests/integration/test_database.py, with their MLflow releases."""

BUSY_TIMEOUT_SECONDS = 60
ARTIFACT_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
EXPERIMENT_FILTER = (
    "JOIN experiments USING (experiment_id) "
    "WHERE experiments.name = ? AND runs.lifecycle_stage = 'active'"
)


class RunRow(NamedTuple):
    run_id: str
    status: str
    metrics: dict[str, float]
    """The latest value of each metric."""
    tags: dict[str, str]


def prepare_database(directory: ResultsDirectory) -> None:
    """Create, migrate or relocate the database, so that the installed MLflow can open it."""
    with FileLock(directory.path / ".database.lock"):
        if not directory.database.exists():
            _create_database(directory)
        with _open_database(directory.database) as database:
            if database.execute("PRAGMA user_version").fetchone()[0] != _hash_mlflow_version():
                _migrate_database(directory, database)
            _relocate_artifacts(directory, database)


def query_runs(directory: ResultsDirectory, experiment_name: str) -> list[RunRow] | None:
    """Return the runs of an experiment, oldest first.

    Return None if the caller must use MLflow's client: the runs are on a tracking server, the
    schema revision is untested, or the experiment is deleted.
    """
    if directory.metadata.tracking_uri:
        return None
    if not directory.database.exists():
        return []
    with _open_database(directory.database) as database:
        database.execute("BEGIN")  # A sweep can be writing concurrently.
        if not _has_tested_revision(database) or _is_deleted(database, experiment_name):
            return None
        metrics = _select_values(
            database, experiment_name, "latest_metrics", "CASE WHEN NOT is_nan THEN value END"
        )
        tags = _select_values(database, experiment_name, "tags", "value")
        runs = database.execute(
            f"SELECT run_uuid, status FROM runs {EXPERIMENT_FILTER} ORDER BY start_time, run_uuid",
            [experiment_name],
        )
        return [RunRow(run_id, status, metrics[run_id], tags[run_id]) for run_id, status in runs]


@contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as database, database:
        yield database


def _has_tested_revision(database: sqlite3.Connection) -> bool:
    revisions = database.execute("SELECT version_num FROM alembic_version").fetchall()
    return len(revisions) == 1 and revisions[0][0] in TESTED_REVISIONS


def _is_deleted(database: sqlite3.Connection, experiment_name: str) -> bool:
    query = "SELECT 1 FROM experiments WHERE name = ? AND lifecycle_stage = 'deleted'"
    return database.execute(query, [experiment_name]).fetchone() is not None


def _select_values(
    database: sqlite3.Connection, experiment_name: str, table: str, expression: str
) -> dict[str, dict[str, Any]]:
    """Return `expression` for each row of `table`, by run id and key. NULL becomes NaN."""
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    query = f"SELECT run_uuid, key, {expression} FROM runs JOIN {table} USING (run_uuid)"
    for run_id, key, value in database.execute(f"{query} {EXPERIMENT_FILTER}", [experiment_name]):
        values[run_id][key] = math.nan if value is None else value
    return values


def _hash_mlflow_version() -> int:
    return zlib.crc32(version("mlflow").encode()) >> 1  # `user_version` is a signed int32.


def _create_database(directory: ResultsDirectory) -> None:
    """Create the tables atomically: MLflow cannot recover a partially created database."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore  # Slow to import.

    with write_atomically(directory.database) as temporary_path:
        uri = build_sqlite_uri(temporary_path)
        SqlAlchemyStore(uri, directory.artifacts.as_uri()).engine.dispose()
        with _open_database(temporary_path) as database:
            database.execute(f"PRAGMA user_version = {_hash_mlflow_version()}")


def _migrate_database(directory: ResultsDirectory, database: sqlite3.Connection) -> None:
    """Upgrade the schema, as MLflow requires. Use a copy, because migrations are not atomic."""
    from alembic.util import CommandError  # Both are slow to import.
    from mlflow.db import upgrade

    with (
        tempfile.TemporaryDirectory(prefix=".", dir=directory.path.resolve()) as temporary_path,
        _open_database(copy_path := Path(temporary_path, "copy.db")) as copy,
    ):
        database.backup(copy)
        try:
            upgrade.main([build_sqlite_uri(copy_path)], standalone_mode=False)
        except CommandError as error:
            raise InputError(
                f"{directory.database} was written by a newer MLflow than the installed "
                f"{version('mlflow')}. Upgrade mlflow."
            ) from error
        copy.execute(f"PRAGMA user_version = {_hash_mlflow_version()}")
        copy.backup(database)


def _relocate_artifacts(directory: ResultsDirectory, database: sqlite3.Connection) -> None:
    """Update MLflow's absolute artifact paths after the results directory has moved."""
    current_root = directory.artifacts.as_uri()
    query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
    stored_root = database.execute(query).fetchone()[0].rpartition("/")[0]
    if stored_root == current_root:
        return
    for table, column in ARTIFACT_PATH_COLUMNS:
        query = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
        if database.execute(query, [table, column]).fetchone():
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"new": current_root, "old": stored_root},
            )
