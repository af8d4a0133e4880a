"""Parses a sweep file and applies `--set` overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from data_prep.errors import InputError, format_suggestion, prefix_errors
from data_prep.readers.base import READERS, Reader
from learners.plugins import load_plugins
from orchestrator.config.schema import Sweep, derive_sweep_name, validate_config

MAX_FILE_CHARACTERS = 256 << 10
MAX_YAML_VALUES = 200_000
NAMED_SECTIONS = ("datasets", "experiments")


def load_sweep(path: Path, overrides: Sequence[str] = ()) -> Sweep:
    """Parse and validate a sweep file, and load its plugins."""
    document = _parse_yaml(_read_text(path))
    if not isinstance(document, dict):
        raise InputError(
            "a sweep file must be a mapping with the keys `datasets` and `experiments`."
        )
    document.setdefault("name", derive_sweep_name(path))
    sweep = validate_config(Sweep, apply_overrides(document, overrides), "")
    with prefix_errors("plugins"):
        load_plugins(sweep.plugins)
    return sweep


def apply_overrides(document: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Return `document` with each `KEY=VALUE` override applied. A null value deletes the key."""
    for override in overrides:
        key, separator, value = override.partition("=")
        with prefix_errors(f"--set {override}"):
            if not separator:
                raise InputError("expected the format KEY=VALUE.")
            keys = key.strip().split(".")
            document = _set_nested_value(document, keys, _parse_yaml(value), must_exist=False)
    return document


def build_readers(sweep: Sweep) -> dict[str, Reader]:
    return {
        name: build_reader(raw_config, f"datasets.{name}")
        for name, raw_config in sweep.datasets.items()
    }


def build_reader(raw_config: dict[str, Any], key_path: str) -> Reader:
    kind_path = f"{key_path}.kind".lstrip(".")
    if "kind" not in raw_config:
        raise InputError(f"{kind_path} is required. {format_suggestion('', READERS.entries)}")
    with prefix_errors(kind_path):
        reader_class = READERS[str(raw_config["kind"]).strip().casefold()]
    settings = {key: value for key, value in raw_config.items() if key != "kind"}
    return validate_config(reader_class, settings, key_path)


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise InputError("the file is not valid UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{error.strerror}.") from error
    if len(text) > MAX_FILE_CHARACTERS:
        raise InputError(
            f"the file exceeds the limit of {MAX_FILE_CHARACTERS >> 10} kB. "
            "Split it into several sweep files."
        )
    return text


def _parse_yaml(text: str) -> Any:
    # YAML 1.2 parses 1e-4 as a number and `off` as a string, and rejects duplicate keys.
    try:
        yaml = YAML(typ="safe", pure=True)
        _check_expanded_size(yaml.compose(text))
        return yaml.load(text)
    except MarkedYAMLError as error:
        location = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise InputError(f"{location}{error.problem}.{hint}") from error
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"invalid YAML: {error}") from error


def _check_expanded_size(root: Any) -> None:
    """Reject nested aliases, a few lines of which can expand to billions of values."""
    stack = [root]
    for _ in range(MAX_YAML_VALUES):
        if not stack:
            return
        node = stack.pop()
        children = node if isinstance(node, tuple) else getattr(node, "value", None)
        stack += children if isinstance(children, list | tuple) else []
        if len(stack) > MAX_YAML_VALUES:
            break
    raise InputError(
        f"the YAML expands to more than {MAX_YAML_VALUES:,} values. Use fewer nested aliases."
    )


def _set_nested_value(
    section: dict[Any, Any], keys: list[str], value: Any, *, must_exist: bool
) -> dict[Any, Any]:
    """Return a modified copy, because YAML aliases can share `section` between several keys."""
    key, *remaining_keys = keys
    result = {str(name): child for name, child in section.items()}
    for name in list(result) if key == "*" else [key]:
        if not remaining_keys:
            result[name] = value
            if value is None:
                del result[name]
            continue
        if must_exist and name not in result:
            raise InputError(f"unknown name {name!r}. {format_suggestion(name, result)}")
        child = result.get(name)
        result[name] = _set_nested_value(
            child if isinstance(child, dict) else {},
            remaining_keys,
            value,
            must_exist=key in NAMED_SECTIONS,
        )
    return result
