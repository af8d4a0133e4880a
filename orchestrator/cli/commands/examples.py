"""The examples command: copies the bundled sweep and cluster files, for users without a clone."""

import shutil
from argparse import Namespace
from importlib.metadata import distribution
from pathlib import Path

from data_prep.errors import InputError
from orchestrator.cli.result import ExitStatus

PACKAGES = ("data_prep", "learners", "orchestrator")
CLUSTER_FILES = (
    ".python-version",
    "cluster.yaml",
    "cluster",
    "Makefile",
    "README.md",
    "LICENSE",
    "pyproject.toml",
    "constraints.txt",
)


def run_command(options: Namespace) -> ExitStatus:
    output_directory = options.directory
    sources = _list_sources(include_cluster=options.cluster)
    for source in sources:
        if (destination := output_directory / source.name).exists():
            raise InputError(f"{destination} already exists. Pass another directory.")
    output_directory.mkdir(parents=True, exist_ok=True)
    for source in sources:
        if source.is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source, output_directory / source.name, ignore=ignore)
        else:
            shutil.copy(source, output_directory)
    print(f"Copied to {output_directory}: {', '.join(source.name for source in sources)}")
    return ExitStatus.SUCCESS


def _list_sources(*, include_cluster: bool) -> list[Path]:
    package_root = Path(__file__).parents[3]
    is_clone = (package_root / "cluster.yaml").exists()
    data_root = package_root if is_clone else _find_installed_data_directory()
    sources = [data_root / "sweeps"]
    if include_cluster:  # `ray up` uploads the code from its working directory.
        sources += [data_root / name for name in CLUSTER_FILES]
        sources += [package_root / name for name in PACKAGES]
    return sources


def _find_installed_data_directory() -> Path:
    files = distribution("shotsweep").files or []
    return Path(next(file for file in files if file.name == "cluster.yaml").locate()).parent
