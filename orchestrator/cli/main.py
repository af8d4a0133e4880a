"""Argument parsing and error handling. A command's module is imported only when it runs."""

import argparse
import errno
import sqlite3
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from data_prep.errors import InputError
from orchestrator.cli.result import CommandResult, ExitStatus, write_result

DISK_ERROR_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _build_parser().parse_args(arguments)
    result = _execute_command(options)
    if options.result_file:
        write_result(options.result_file, result)
    return int(result.exit_status)


def _execute_command(options: argparse.Namespace) -> CommandResult:
    from orchestrator.console import configure_logging  # `--help` does not wait for rich.

    configure_logging()
    try:
        command = import_module(f"orchestrator.cli.commands.{options.command}")
        return CommandResult(command.run_command(options))
    except InputError as error:
        message = str(error)
    except Exception as error:
        if not (disk_error := _find_disk_error(error)):
            raise
        message = f"{disk_error}. Fix that, then run the same command again to resume."
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to resume.", file=sys.stderr)
        return CommandResult(ExitStatus.INTERRUPTED)
    print(f"error: {message}", file=sys.stderr)
    return CommandResult(ExitStatus.INVALID_INPUT, message)


def _find_disk_error(error: BaseException | None) -> str | None:
    """Search the exception chain, because Tune, MLflow and SQLAlchemy wrap file system errors."""
    while error:
        if isinstance(error, OSError) and error.errno in DISK_ERROR_CODES:
            return str(error)
        if isinstance(error, sqlite3.Error) and error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            return "the file system of the results directory is full"
        error = error.__cause__ or error.__context__
    return None


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shotsweep", description="Sweeps of few-shot learning on medical images."
    )
    parser.add_argument("--version", action="version", version=version("shotsweep"))
    parser.add_argument("--result-file", type=Path, help=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary)

    _add_sweep_arguments(add_command("sweep", "run or resume a sweep file"))
    _add_init_arguments(add_command("init", "summarize a dataset and write a sweep file for it"))
    _add_examples_arguments(add_command("examples", "copy the bundled sweep files to a directory"))
    add_command("schema", "print the JSON schema of sweep files")
    _add_results_argument(add_command("status", "show finished, running and failed trials"))
    _add_results_argument(add_command("aggregate", "write the report from the stored runs"))
    _add_ui_arguments(add_command("ui", "serve the MLflow UI on loopback"))
    _add_register_arguments(add_command("register", "add a saved model to the MLflow registry"))
    _add_predict_arguments(
        add_command("predict", "classify or segment new images; for research only")
    )
    return parser


def _add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="the sweep file")
    parser.add_argument(
        "--out", metavar="DIR", type=_parse_path, help="results directory (default: runs/<name>)"
    )
    _add_overrides_argument(
        parser, "override a dotted key, as in experiments.chest.seeds=3; * matches every name"
    )
    parser.add_argument(
        "--only", metavar="EXPERIMENT", action="append", default=[], help="run only this experiment"
    )
    parser.add_argument(
        "--plan", action="store_true", help="count the trials and validate the data; do not train"
    )
    parser.add_argument(
        "--keep",
        metavar="ID",
        action="append",
        default=[],
        help="retrain this trial and save its model",
    )
    parser.add_argument(
        "--probe", action="store_true", help="like --plan, then time a few episodes of each cell"
    )


def _add_init_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", type=_parse_path, help="a directory, archive or label table"
    )
    parser.add_argument(
        "--out", metavar="FILE", type=_parse_path, default="sweep.yaml", help="default: sweep.yaml"
    )
    _add_overrides_argument(parser, "override a dataset key")


def _add_examples_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=_parse_path, help="the output directory")
    parser.add_argument("--cluster", action="store_true", help="also copy the files for `ray up`")


def _add_ui_arguments(parser: argparse.ArgumentParser) -> None:
    _add_results_argument(parser)
    parser.add_argument("--port", type=int, default=5000, help="default: 5000")


def _add_register_arguments(parser: argparse.ArgumentParser) -> None:
    _add_results_argument(parser)
    parser.add_argument("name", metavar="NAME", help="the name of the registered model")
    parser.add_argument("--trial", metavar="ID", help="default: the model of the primary cell")


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", type=_parse_path, help="a results directory or model file"
    )
    parser.add_argument(
        "examples",
        metavar="EXAMPLES",
        type=_parse_path,
        help="the support set: one subdirectory per class, or images/ and masks/",
    )
    parser.add_argument(
        "images", metavar="IMAGE", type=_parse_path, nargs="+", help="files or directories"
    )
    parser.add_argument(
        "--out", metavar="PATH", type=_parse_path, help="default: predictions.csv or predictions/"
    )
    parser.add_argument(
        "--unlabelled",
        metavar="DIR",
        type=_parse_path,
        action="append",
        default=[],
        help="unlabeled images for semi-supervised models",
    )
    parser.add_argument(
        "--plugin",
        metavar="FILE",
        type=_parse_path,
        action="append",
        default=[],
        help="a plugin that the model requires",
    )
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--registered", metavar="NAME[/VERSION]", help="a registered model")
    selection.add_argument("--trial", metavar="ID", help="default: the model of the primary cell")


def _add_results_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=_parse_path, help="a results directory")


def _add_overrides_argument(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument(
        "--set", dest="overrides", metavar="KEY=VALUE", action="append", default=[], help=help_text
    )


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()
