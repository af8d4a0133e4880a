"""The paths, lock and metadata file of a results directory."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError
from sqlalchemy import URL

from data_prep.errors import InputError
from data_prep.filesystem import write_atomically

FORMAT = 1
CHECKPOINTS = "checkpoints"
METADATA_FILE = "shotsweep.json"


class _FormatHeader(BaseModel):
    format: int


class ResultsMetadata(_FormatHeader):
    id: str
    """Distinguishes this directory's runs from others on a shared tracking server."""
    name: str
    precision: Literal["fp32", "bf16"]
    tracking_uri: str | None


@dataclass(frozen=True)
class ResultsDirectory:
    path: Path
    metadata: ResultsMetadata

    @classmethod
    def exists_at(cls, path: Path) -> bool:
        return (path / METADATA_FILE).exists()

    @classmethod
    def open(cls, path: Path) -> ResultsDirectory:
        if not cls.exists_at(path):
            raise InputError(
                f"{path} is not a results directory: it has no {METADATA_FILE}. "
                "Pass the --out directory of a sweep."
            )
        content = (path / METADATA_FILE).read_bytes()
        try:
            if (stored_format := _FormatHeader.model_validate_json(content).format) > FORMAT:
                raise InputError(
                    f"{path} has format {stored_format}, but this version reads formats up to "
                    f"{FORMAT}. Install a newer shotsweep."
                )
            return cls(path, ResultsMetadata.model_validate_json(content))
        except ValidationError as error:
            raise InputError(
                f"{path / METADATA_FILE} is corrupt. Restore it from a backup."
            ) from error

    @classmethod
    def create(
        cls, path: Path, name: str, precision: Literal["fp32", "bf16"], tracking_uri: str | None
    ) -> ResultsDirectory:
        metadata = ResultsMetadata(
            format=FORMAT,
            id=uuid.uuid4().hex,
            name=name,
            precision=precision,
            tracking_uri=tracking_uri,
        )
        return cls(path, metadata).save_metadata()

    def save_metadata(self) -> ResultsDirectory:
        with write_atomically(self.path / METADATA_FILE) as temporary_path:
            temporary_path.write_text(self.metadata.model_dump_json(indent=2))
        return self

    @property
    def database(self) -> Path:
        return self.path.resolve() / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.path.resolve() / "artifacts"

    @property
    def optuna_database(self) -> Path:
        return self.path.resolve() / "optuna.db"

    @property
    def checkpoints(self) -> Path:
        return self.path.resolve() / CHECKPOINTS

    @property
    def report(self) -> Path:
        return self.path / "report"


def build_sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Lock `path` for one sweep. The operating system releases the lock if the process dies."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"{path} is a file, not a directory. Choose another --out.") from error
    lock = FileLock(path / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise InputError(
            f"another sweep is running in {path}. Wait until it ends, or choose another --out."
        ) from error
    try:
        yield
    finally:
        lock.release()
