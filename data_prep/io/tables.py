"""Detects the header of a table and selects columns by name."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pandas as pd

from data_prep.errors import InputError, format_suggestion
from data_prep.io.table_formats import MalformedRowError, NumberedRows, iter_candidate_tables

MAX_HEADER_SEARCH_ROWS = 30

ColumnAliases = Mapping[str, Sequence[str]]
"""Maps the name of an output column to its accepted names in a file, in order of preference."""


def normalize_name(name: str) -> str:
    """Casefold `name` and remove whitespace and punctuation, for comparison with other names."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def read_table(
    path: Path,
    required: ColumnAliases,
    optional: ColumnAliases | None = None,
    allow_empty: Collection[str] = (),
) -> pd.DataFrame:
    """Return the selected columns as stripped strings, indexed by line number.

    The header is the first row that contains all required columns. It also determines the
    delimiter or the worksheet.

    Args:
        required: Columns that must exist.
        optional: Columns that are returned if they exist.
        allow_empty: Keys of `required` whose values can be empty.
    """
    rejected_headers: list[list[str]] = []
    for rows in iter_candidate_tables(path):
        for header in _iter_header_candidates(rows):
            if _find_missing_column(path, header, required) is None:
                table = _read_columns(path, header, rows, {**required, **(optional or {})})
                for column, aliases in required.items():
                    if column not in allow_empty:
                        _reject_empty_values(path, table[column], aliases[0])
                return table
            rejected_headers.append(header)
    header = _select_widest_header(rejected_headers)
    missing_column = _find_missing_column(path, header, required)
    required_names = ", ".join(repr(aliases[0]) for aliases in required.values())
    message = f"{path} has no header line with the columns {required_names}."
    if missing_column is not None and len(header) > 1:
        hint = format_suggestion(missing_column, header)
        message += f" Column {missing_column!r} is missing. {hint}"
    raise InputError(message)


def detect_header(path: Path) -> list[str]:
    """Return the most likely column names of a table whose columns are not known."""
    return _select_widest_header(
        [header for rows in iter_candidate_tables(path) for header in _iter_header_candidates(rows)]
    )


def deduplicate_image_rows(path: Path, table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Return one row per `image`. Raise if the rows of an image differ in one of `columns`."""
    table = table.drop_duplicates(["image", *columns])
    if (is_duplicate := table.duplicated("image")).any():
        image = table["image"][is_duplicate].iloc[0]
        rows = table[table["image"] == image]
        column = next(column for column in columns if rows[column].nunique() > 1)
        raise InputError(
            f"{path}, lines {rows.index[0]} and {rows.index[1]}: {image} is listed twice, with "
            f"conflicting values of {column!r}. Remove the incorrect row."
        )
    return table


def _iter_header_candidates(rows: NumberedRows) -> Iterator[list[str]]:
    with suppress(MalformedRowError):  # Another delimiter may parse the file.
        for _, fields in islice(rows, MAX_HEADER_SEARCH_ROWS):
            yield fields


def _select_widest_header(candidates: list[list[str]]) -> list[str]:
    """Return the nonempty fields of the first candidate that has the most of them."""
    headers = ([field.strip() for field in fields if field.strip()] for fields in candidates)
    return max(headers, key=len, default=[])


def _read_columns(
    path: Path, header: list[str], rows: NumberedRows, columns: ColumnAliases
) -> pd.DataFrame:
    column_indices = {
        column: index
        for column, aliases in columns.items()
        if (index := _find_column_index(path, header, aliases)) is not None
    }
    rows_by_line = {}
    for line_number, fields in rows:
        if any(field.strip() for field in fields[len(header) :]):
            raise InputError(
                f"{path}, line {line_number}: the row has {len(fields)} fields, but the header "
                f"has {len(header)}. Quote values that contain the delimiter."
            )
        if any(field.strip() for field in fields) and fields != header:
            fields += [""] * (len(header) - len(fields))
            rows_by_line[line_number] = [fields[index].strip() for index in column_indices.values()]
    if not rows_by_line:
        raise InputError(f"{path} has a header but no rows.")
    return pd.DataFrame(
        list(rows_by_line.values()), index=list(rows_by_line), columns=list(column_indices)
    )


def _reject_empty_values(path: Path, values: pd.Series, column: str) -> None:
    if (is_empty := values == "").any():
        raise InputError(
            f"{path}, line {is_empty.idxmax()}: {column!r} is empty. "
            "Enter a value or remove the row."
        )


def _find_missing_column(path: Path, header: list[str], columns: ColumnAliases) -> str | None:
    """Return the preferred alias of the first column that is not in `header`."""
    for aliases in columns.values():
        if _find_column_index(path, header, aliases) is None:
            return aliases[0]
    return None


def _find_column_index(path: Path, header: list[str], aliases: Sequence[str]) -> int | None:
    for alias in aliases:
        key = normalize_name(alias)
        indices = [index for index, name in enumerate(header) if normalize_name(name) == key]
        if len(indices) > 1:
            raise InputError(f"{path} has {len(indices)} columns named {alias!r}. Keep only one.")
        if indices:
            return indices[0]
    return None
