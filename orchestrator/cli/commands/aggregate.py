"""The aggregate command: rewrites the report from the stored runs."""

from argparse import Namespace

from orchestrator.cli.report_output import get_exit_status, print_report
from orchestrator.cli.result import ExitStatus
from orchestrator.reporting.writer import update_report
from orchestrator.tracking.results_directory import ResultsDirectory


def run_command(options: Namespace) -> ExitStatus:
    report = update_report(ResultsDirectory.open(options.directory))
    print_report(report)
    return get_exit_status(report)
