"""Writes the report of a results directory from its stored runs."""

import sys

from orchestrator.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["aggregate", *sys.argv[1:]]))
