"""Writes CSV files, escaping text that a spreadsheet would evaluate as a formula."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from data_prep.filesystem import write_atomically

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
NEGATIVE_NUMBER_PATTERN = re.compile(r"-\d+(\.\d+)?")


def write_csv(path: Path, first_columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> None:
    """Write `first_columns`, then the other keys of `rows` in order of first occurrence."""
    columns = list(dict.fromkeys([*first_columns, *(name for row in rows for name in row)]))
    write_csv_rows(path, [columns, *([row.get(name) for name in columns] for row in rows)])


def write_csv_rows(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file, lineterminator="\n").writerows(map(_encode_value, row) for row in rows)


def _encode_value(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, float) and value.is_integer() and value > 1:
        return int(value)  # MLflow stores counts as floats.
    if isinstance(value, str) and _is_formula(value):
        return f"'{value}"
    return value


def _is_formula(text: str) -> bool:
    return text.startswith(FORMULA_PREFIXES) and not NEGATIVE_NUMBER_PATTERN.fullmatch(text)
