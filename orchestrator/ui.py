"""Serves a results directory in the MLflow UI."""

import sys

from orchestrator.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["ui", *sys.argv[1:]]))
