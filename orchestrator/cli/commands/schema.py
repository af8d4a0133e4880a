"""The schema command: prints the JSON schema of sweep files."""

import json
from argparse import Namespace

from orchestrator.cli.result import ExitStatus
from orchestrator.config.json_schema import build_json_schema


def run_command(options: Namespace) -> ExitStatus:
    print(json.dumps(build_json_schema(), indent=1))
    return ExitStatus.SUCCESS
