"""The ui command: serves a results directory, or prints the URL of its tracking server."""

from argparse import Namespace

from orchestrator.cli.result import ExitStatus
from orchestrator.tracking.results_directory import ResultsDirectory
from orchestrator.tracking.server import build_ui_url, check_port_available, exec_server


def run_command(options: Namespace) -> ExitStatus:
    directory = ResultsDirectory.open(options.directory)
    url = build_ui_url(directory, options.port)
    if directory.metadata.tracking_uri:
        print(f"The runs are on a tracking server: {url}")
    else:
        check_port_available(options.port)
        print(f"Open {url}", flush=True)  # `exec` discards buffered output.
        exec_server(directory, options.port)
    return ExitStatus.SUCCESS
