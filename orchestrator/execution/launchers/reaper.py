"""A subprocess that terminates the driver's descendants, even if the driver receives SIGKILL.

Ray's servers exit with the driver, but its agents and busy workers run for a minute or longer.
"""

import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

POLL_SECONDS = 0.5


@contextmanager
def start_reaper(temporary_directory: Path) -> Iterator[None]:
    """On exit, kill the processes started in the block, and delete `temporary_directory`."""
    excluded_pids = [str(child.pid) for child in psutil.Process().children()]
    command = [sys.executable, "-P", __file__, str(temporary_directory), *excluded_pids]
    # In a new session, it survives a signal to the driver's process group.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _reap_after_stdin_closes(temporary_directory: str, excluded_pids: set[int]) -> None:
    driver = psutil.Process(psutil.Process().ppid())
    stdin_reader = threading.Thread(target=sys.stdin.read)
    stdin_reader.start()
    descendants: set[psutil.Process] = set()
    while stdin_reader.is_alive():
        with suppress(psutil.Error):
            for child in driver.children():
                if child.pid not in excluded_pids and child != psutil.Process():
                    descendants |= {child, *child.children(recursive=True)}
        descendants = {process for process in descendants if process.is_running()}
        stdin_reader.join(POLL_SECONDS)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()  # psutil raises if another process has reused the pid.
    shutil.rmtree(temporary_directory, ignore_errors=True)


if __name__ == "__main__":
    _reap_after_stdin_closes(sys.argv[1], set(map(int, sys.argv[2:])))
