"""Reads the rows of CSV, TSV and xlsx files, and enforces size limits."""

import csv
import datetime
import gzip
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from data_prep.errors import InputError
from data_prep.io.archives import open_file, translate_read_errors

DELIMITERS = ",;\t|"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx")
MAX_ROW_COUNT = 2_000_000
MAX_TABLE_BYTES = 500_000_000
MAX_LINE_CHARACTERS = 100_000
CHUNK_CHARACTERS = 1 << 20

NumberedRows = Iterator[tuple[int, list[str]]]
"""The line number and the fields of each row."""


class MalformedRowError(InputError):
    """A row cannot be parsed with the current delimiter."""


def iter_candidate_tables(path: Path) -> Iterator[NumberedRows]:
    """Yield the rows of a text file for each delimiter, or those of each sheet of a workbook."""
    suffix = path.suffix.casefold()
    if suffix == ".xls":
        raise InputError(
            f"{path} has the unsupported legacy xls format. Save it as xlsx or as 'CSV UTF-8'."
        )
    if suffix == ".xlsx":
        yield from _iter_worksheets(path)
        return
    _check_text_size(path)
    for delimiter in DELIMITERS:
        yield _iter_delimited_rows(path, delimiter)


@contextmanager
def _open_text(path: Path) -> Iterator[IO[str]]:
    with translate_read_errors(path), open_file(str(path)) as raw_file:
        file = gzip.open(raw_file) if path.suffix.casefold() == ".gz" else raw_file  # noqa: SIM115
        try:
            yield io.TextIOWrapper(cast(IO[bytes], file), encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def _iter_delimited_rows(path: Path, delimiter: str) -> NumberedRows:
    def iter_lines(file: IO[str]) -> Iterator[str]:
        while line := file.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path} has a line that exceeds the limit of {MAX_LINE_CHARACTERS:,} "
                    "characters."
                )
            yield line

    with _open_text(path) as file:
        reader = csv.reader(
            iter_lines(file), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            yield from ((reader.line_num, fields) for fields in reader)
        except csv.Error as error:
            raise MalformedRowError(f"{path}, line {reader.line_num}: {error}.") from error


def _iter_worksheets(path: Path) -> Iterator[NumberedRows]:
    import openpyxl  # Deferred because the import is slow.

    with translate_read_errors(path), open_file(str(path)) as file:
        uncompressed_bytes = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
        _check_table_size(path, uncompressed_bytes, row_count=0)
        try:
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except KeyError as error:
            raise InputError(f"{path} is not a valid xlsx workbook.") from error
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # Some programs store incorrect ones, which would drop rows.
            yield (
                (line_number, list(map(_format_worksheet_value, row)))
                for line_number, row in enumerate(sheet.rows, start=1)
            )


def _format_worksheet_value(worksheet_cell: Any) -> str:
    """Convert an openpyxl cell to text, with ISO dates and the displayed zero padding (007)."""
    value = worksheet_cell.value
    if isinstance(value, datetime.datetime):
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        padding = re.fullmatch("0+", worksheet_cell.number_format or "")
        return str(int(value)).zfill(len(padding[0]) if padding else 0)
    return "" if value is None else str(value)


def _check_text_size(path: Path) -> None:
    """Read in chunks, because the size of a gzip file does not bound that of its content."""
    character_count = 0
    line_count = 0
    with _open_text(path) as file:
        while chunk := file.read(CHUNK_CHARACTERS):
            character_count += len(chunk)
            line_count += chunk.count("\n")
            _check_table_size(path, character_count, line_count)


def _check_table_size(path: Path, size_bytes: int, row_count: int) -> None:
    if size_bytes > MAX_TABLE_BYTES or row_count > MAX_ROW_COUNT:
        raise InputError(
            f"{path} is too large: the limits for a table are {MAX_ROW_COUNT:,} rows and "
            f"{MAX_TABLE_BYTES // 1_000_000} MB uncompressed."
        )
