"""Writes all files of the report directory."""

from pathlib import Path

from data_prep.filesystem import write_atomically
from orchestrator.analysis.experiment import ExperimentAnalysis, analyze_experiment
from orchestrator.analysis.results import ExperimentResults
from orchestrator.reporting.caveats import collect_bias_items, collect_warnings
from orchestrator.reporting.figures.render import render_figures
from orchestrator.reporting.html import Section, render_page
from orchestrator.reporting.summary import format_summary
from orchestrator.reporting.tables.csv_writer import write_csv, write_csv_rows
from orchestrator.reporting.tables.data import DATA_TABLES
from orchestrator.reporting.tables.paper import build_paper_tables
from orchestrator.reporting.tables.typesetting import (
    format_latex_document,
    format_latex_table,
    format_markdown_table,
)
from orchestrator.tracking.run_store import RunStore
from orchestrator.tracking.sweep_run import SweepRun

PAGE_FILE_NAME = "index.html"
FILE_LIST_NAME = ".files"


def write_report(
    store: RunStore, experiments: list[ExperimentResults]
) -> tuple[list[Section], list[str]]:
    """Return the sections of the page, and the written paths relative to the report directory."""
    analyses = [analyze_experiment(experiment, store) for experiment in experiments]
    directory = _ReportDirectory(store.directory.report)
    axes = [axis for analysis in analyses for axis in analysis.record.axes]
    for table in DATA_TABLES:
        rows = [row for analysis in analyses for row in table.build_rows(analysis)]
        columns = [*table.columns_before_axes, *axes, *table.columns_after_axes]
        write_csv(directory.register_file(table.file_name), columns, rows)
    sections = [_build_section(analysis, store) for analysis in analyses]
    for section in sections:
        _write_section(directory, section)
    page = render_page(store.directory.metadata.name, sections).encode()
    directory.write_file(PAGE_FILE_NAME, page)
    directory.remove_stale_files()
    SweepRun(store).log_artifact(PAGE_FILE_NAME, page)
    return sections, directory.file_names


def _build_section(analysis: ExperimentAnalysis, store: RunStore) -> Section:
    return Section(
        name=analysis.name,
        headline=format_summary(analysis),
        warnings=collect_warnings(analysis),
        bias_items=collect_bias_items(analysis),
        tables=build_paper_tables(analysis),
        figures=render_figures(analysis, store),
    )


def _write_section(directory: _ReportDirectory, section: Section) -> None:
    for table in section.tables:
        stem = f"tables/{section.name}/{table.name}"
        write_csv_rows(directory.register_file(f"{stem}.csv"), [table.headings, *table.rows])
        directory.write_file(f"{stem}.md", format_markdown_table(table).encode())
        directory.write_file(f"{stem}.tex", format_latex_table(table).encode())
    document = format_latex_document(section.tables)
    directory.write_file(f"tables/{section.name}/all.tex", document.encode())
    for figure in section.figures:
        directory.write_file(f"figures/{section.name}/{figure.name}.svg", figure.svg)
        directory.write_file(f"figures/{section.name}/{figure.name}.pdf", figure.pdf)


class _ReportDirectory:
    """Records the generated files, so that the next report deletes stale files but no user file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file_names: list[str] = []

    def register_file(self, name: str) -> Path:
        self.file_names.append(name)
        return self.path / name

    def write_file(self, name: str, content: bytes) -> None:
        with write_atomically(self.register_file(name)) as temporary_path:
            temporary_path.write_bytes(content)

    def remove_stale_files(self) -> None:
        list_path = self.path / FILE_LIST_NAME
        previous_names = list_path.read_text("utf-8").splitlines() if list_path.exists() else []
        stale_names = set(previous_names).difference(self.file_names)
        for path in self.path.glob("*/*/*"):
            if path.relative_to(self.path).as_posix() in stale_names:
                path.unlink()
        list_path.write_text("\n".join(self.file_names), "utf-8")
