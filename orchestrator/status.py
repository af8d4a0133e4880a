"""Shows the progress of a sweep."""

import sys

from orchestrator.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["status", *sys.argv[1:]]))
