"""Runs or resumes a sweep."""

import sys

from orchestrator.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
