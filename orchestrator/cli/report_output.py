"""Prints the summary of a report, for the sweep and aggregate commands."""

from typing import TYPE_CHECKING

from rich.table import Table

from orchestrator.cli.result import ExitStatus
from orchestrator.console import console, format_command

if TYPE_CHECKING:  # `--plan` does not wait for the analysis modules to import.
    from orchestrator.reporting.writer import ConsoleSummary, ReportResult


def print_report(report: ReportResult) -> None:
    for name, summary in report.summaries.items():
        _print_summary(name, summary)
    console.print(f"\nReport: {report.page_path}")
    console.print(f"Browse the runs: {format_command('ui', report.results_path)}")


def get_exit_status(report: ReportResult) -> ExitStatus:
    return ExitStatus.TRIALS_FAILED if report.has_failed_trials else ExitStatus.SUCCESS


def _print_summary(name: str, summary: ConsoleSummary) -> None:
    table = Table(*summary.headings, box=None)
    for row in summary.rows:
        table.add_row(*row)
    for column in table.columns:  # A narrow terminal must not truncate numbers.
        column.min_width = max(len(str(value)) for value in (column.header, *column.cells))
    console.print(f"\n{name}: {summary.caption}\n")
    console.print(table, crop=False)
    warning_lines = [f"- {message}" for message in summary.warning_messages]
    console.print("", *summary.sentences, *warning_lines, sep="\n")
