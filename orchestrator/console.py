"""Terminal output that tolerates a closed SSH connection."""

import logging
import os
import shlex
import shutil
import signal
import sys
import sysconfig
from pathlib import Path
from typing import IO, Any, cast

from rich.console import Console


class _SafeStdout:
    """Standard output that redirects to the null device after a failed write."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stdout, name)

    def write(self, text: str) -> None:
        try:
            sys.stdout.write(text)
            sys.stdout.flush()
        except OSError:
            with open(os.devnull, "w") as null_device:
                os.dup2(null_device.fileno(), sys.stdout.fileno())
                os.dup2(null_device.fileno(), sys.stderr.fileno())


def ignore_sighup() -> None:
    """Keep the process running if its SSH connection closes."""
    if "SSH_CONNECTION" in os.environ and hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


# Markup is disabled so that names from the user's files are printed verbatim.
console = Console(
    file=cast(IO[str], _SafeStdout()), markup=False, highlight=False, emoji=False, soft_wrap=True
)


class ConsoleHandler(logging.Handler):
    """Prints log records through `console`, so that they do not corrupt its progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(self.format(record))


def configure_logging() -> None:
    for package in ("data_prep", "learners", "orchestrator"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.handlers = [ConsoleHandler()]
        logger.propagate = False


def format_command(*arguments: object) -> str:
    """Return a shell command that runs whether or not the virtual environment is active."""
    script = Path(sysconfig.get_path("scripts"), "shotsweep")
    short_path = script.relative_to(Path.cwd()) if Path.cwd() in script.parents[1:] else script
    program = [str(short_path)] if script.exists() else [sys.executable, "-m", "orchestrator"]
    is_active = shutil.which("shotsweep") == str(script)
    return shlex.join([*(["shotsweep"] if is_active else program), *map(str, arguments)])
