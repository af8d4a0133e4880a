"""Writes the report if its inputs changed, and returns its summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from data_prep.filesystem import write_atomically
from data_prep.hashing import compute_digest
from orchestrator.analysis.results import ExperimentResults, load_results
from orchestrator.tracking.results_directory import ResultsDirectory
from orchestrator.tracking.run_store import RunStore

MANIFEST_FILE = ".stamp"


class _StoredModel(BaseModel):
    """Aliases are the keys in `MANIFEST_FILE`."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class ConsoleSummary(_StoredModel):
    """The main table and the result sentences of an experiment."""

    caption: str
    headings: list[str]
    rows: list[list[str]]
    sentences: Annotated[list[str], Field(alias="headline")]
    warning_messages: Annotated[list[str], Field(alias="warnings")]


class ReportManifest(_StoredModel):
    inputs_digest: Annotated[str, Field(alias="inputs")]
    files: list[str]
    summaries: Annotated[dict[str, ConsoleSummary], Field(alias="briefings")]


@dataclass(frozen=True)
class ReportResult:
    results_path: Path
    page_path: Path
    summaries: dict[str, ConsoleSummary]
    has_failed_trials: bool


def update_report(
    directory: ResultsDirectory,
    experiment_names: Sequence[str] | None = None,
    *,
    only_if_changed: bool = False,
) -> ReportResult:
    """Write the report of all experiments. The result covers `experiment_names`, by default all."""
    store = RunStore(directory)
    with FileLock(directory.path / ".report.lock"):
        experiments = load_results(store)
        manifest = _read_current_manifest(directory, experiments) if only_if_changed else None
        manifest = manifest or _write_report_and_manifest(directory, store, experiments)
    selected = [
        experiment
        for experiment in experiments
        if experiment_names is None or experiment.name in experiment_names
    ]
    return ReportResult(
        results_path=directory.path,
        page_path=directory.report / "index.html",
        summaries={experiment.name: manifest.summaries[experiment.name] for experiment in selected},
        has_failed_trials=any(
            cell.failed_count for experiment in selected for cell in experiment.cells
        ),
    )


def _compute_inputs_digest(experiments: list[ExperimentResults]) -> str:
    records = {experiment.name: experiment.record for experiment in experiments}
    run_tags = [
        (run.run_id, dict(run.tags))
        for experiment in experiments
        for cell in experiment.cells
        for run in cell.runs.values()
    ]
    return compute_digest(version("shotsweep"), records, run_tags)


def _read_current_manifest(
    directory: ResultsDirectory, experiments: list[ExperimentResults]
) -> ReportManifest | None:
    """Return None if the report is missing, incomplete or outdated."""
    try:
        content = (directory.report / MANIFEST_FILE).read_bytes()
        manifest = ReportManifest.model_validate_json(content)
    except FileNotFoundError, ValidationError:
        return None
    is_complete = all((directory.report / name).exists() for name in manifest.files)
    is_current = is_complete and manifest.inputs_digest == _compute_inputs_digest(experiments)
    return manifest if is_current else None


def _write_report_and_manifest(
    directory: ResultsDirectory, store: RunStore, experiments: list[ExperimentResults]
) -> ReportManifest:
    from orchestrator.reporting.files import write_report  # Matplotlib is slow to import.

    manifest_path = directory.report / MANIFEST_FILE
    manifest_path.unlink(missing_ok=True)
    sections, files = write_report(store, experiments)
    summaries = {
        section.name: ConsoleSummary(
            caption=section.tables[0].caption,
            headings=section.tables[0].headings,
            rows=section.tables[0].rows,
            sentences=section.headline,
            warning_messages=section.warnings,
        )
        for section in sections
    }
    manifest = ReportManifest(
        inputs_digest=_compute_inputs_digest(experiments), files=files, summaries=summaries
    )
    with write_atomically(manifest_path) as temporary_path:
        temporary_path.write_text(manifest.model_dump_json(), encoding="utf-8")
    return manifest
