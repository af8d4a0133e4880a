"""Saves finished studies in a database that Optuna's tools can open."""

import shutil
from pathlib import Path

import optuna

from data_prep.filesystem import write_atomically
from orchestrator.tracking.results_directory import FORMAT, build_sqlite_uri


def archive_study(path: Path, study: optuna.Study) -> None:
    """Add `study` to the database at `path` atomically, unless the database contains it."""
    with write_atomically(path) as temporary_path:
        if path.exists():
            shutil.copyfile(path, temporary_path)
        uri = build_sqlite_uri(temporary_path)
        storage = optuna.storages.RDBStorage(uri, skip_compatibility_check=True)
        if storage.get_current_version() != storage.get_head_version():
            storage.upgrade()  # An older Optuna wrote it.
        if study.study_name not in optuna.get_all_study_names(storage):
            archived = optuna.create_study(
                storage=storage, study_name=study.study_name, direction=study.direction
            )
            archived.set_user_attr("shotsweep_format", FORMAT)
            archived.add_trials(study.trials)
        storage.engine.dispose()
