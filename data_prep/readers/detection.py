"""Infers the `kind` of a dataset, and the roles of the columns of its label table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_prep.errors import InputError, format_item_list
from data_prep.io.image_discovery import walk_files
from data_prep.io.table_formats import TABLE_SUFFIXES
from data_prep.io.tables import detect_header, normalize_name, read_table
from data_prep.metadata.patient_ids import PATIENT_COLUMN_ALIASES, PATIENT_KEYWORDS
from data_prep.readers.csv_table import INDICATOR_VALUES

IMAGE_KEYWORDS = ("image", "filename", "file", "path", "img", "picture", "scan", "id")
LABEL_KEYWORDS = (
    "label",
    "class",
    "diagnos",
    "finding",
    "grade",
    "disease",
    "category",
    "target",
)
NON_ID_KEYWORDS = ("age", "sex", "gender", "name", "position", "weight", "birth")
PATIENT_ID_PATTERN = r"patient\d+"


def detect_dataset_config(path: Path) -> dict[str, Any]:
    """Return an entry of `datasets` that reads the directory, archive or table at `path`."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix.casefold() == ".npz":
        return {"kind": "medmnist", "root": str(path)}
    if path.name.casefold().endswith(TABLE_SUFFIXES):
        return _detect_table_config(path)
    entries = sorted(path.iterdir()) if path.is_dir() else [path]
    if (path / "images").is_dir() and (path / "masks").is_dir():
        config = {"kind": "masks", "root": str(path)}
        if patient_table := next(filter(_is_table, entries), None):
            config["patient_table"] = str(patient_table)
        return config

    archives = [entry for entry in entries if entry.suffix.casefold() == ".zip"]
    members = [Path(member) for archive in archives for member in walk_files(archive)]
    table_paths = list(filter(_is_table, [*entries, *members]))
    if kind := _detect_public_dataset(table_paths):
        return {"kind": kind, "root": str(path)}
    if len(table_paths) > 1:
        raise InputError(
            f"{path} contains {len(table_paths):,} tables. Pass the path of the label table:"
            f"{format_item_list(list(map(str, table_paths)))}"
        )
    if table_paths:
        return _detect_table_config(table_paths[0]) | {"root": str(path)}
    root = archives[0] if len(entries) == len(archives) == 1 else path
    return {"kind": "folders", "root": str(root)}


def _is_table(path: Path) -> bool:
    """Ignore text files, hidden files and the lock files of Excel."""
    name = path.name.casefold()
    return name.endswith(TABLE_SUFFIXES) and not name.endswith(".txt") and name[0] not in ".~"


def _detect_public_dataset(table_paths: Sequence[Path]) -> str | None:
    """Return the `kind` of the public dataset that has these tables, if there is one."""
    paths_by_name = {path.name.casefold().removesuffix(".gz"): path for path in table_paths}
    if any(name.startswith(("data_entry_2017", "sample_labels")) for name in paths_by_name):
        return "chestxray14"
    if "train.csv" in paths_by_name:
        columns = set(map(normalize_name, detect_header(paths_by_name["train.csv"])))
        if columns == {"idcode", "diagnosis"}:
            return "aptos2019"
        if columns == {"filename", "label"} and {"val.csv", "test.csv"} <= paths_by_name.keys():
            return "mini_imagenet"
    return None


def _detect_table_config(path: Path) -> dict[str, Any]:
    header = detect_header(path)
    config: dict[str, Any] = {"kind": "csv", "labels": str(path)}
    if patient_columns := _find_patient_columns(header):
        config["patient_column"] = patient_columns[0]
    image_column = _find_column(
        [column for column in header if not _contains_keyword(column, PATIENT_KEYWORDS)],
        IMAGE_KEYWORDS,
    )
    if image_column is None:
        return config
    config["image_column"] = image_column

    other_columns = [column for column in header if column not in (image_column, *patient_columns)]
    table = read_table(
        path, {image_column: [image_column]}, {column: [column] for column in other_columns}
    )
    if not patient_columns and table[image_column].str.contains(PATIENT_ID_PATTERN).all():
        config["patient_pattern"] = PATIENT_ID_PATTERN
    indicator_columns = [
        column
        for column in other_columns
        if table[column].str.casefold().str.removesuffix(".0").isin(INDICATOR_VALUES).all()
    ]
    # With three or more indicator columns, one named "No Finding" is a class, not the label column.
    label_candidates = [
        column
        for column in other_columns
        if column not in indicator_columns or len(indicator_columns) < 3
    ]
    if label_column := _find_column(label_candidates, LABEL_KEYWORDS):
        config["label_column"] = label_column
    elif len(indicator_columns) > 1:
        config["class_columns"] = indicator_columns
    return config


def _find_patient_columns(header: Sequence[str]) -> list[str]:
    aliases = set(map(normalize_name, PATIENT_COLUMN_ALIASES))
    return [column for column in header if normalize_name(column) in aliases] or [
        column
        for column in header
        if _contains_keyword(column, PATIENT_KEYWORDS)
        and not _contains_keyword(column, NON_ID_KEYWORDS)
    ]


def _find_column(columns: Sequence[str], keywords: Sequence[str]) -> str | None:
    """Return the column that matches the earliest keyword, preferring any exact match."""
    exact_matches = (
        column for keyword in keywords for column in columns if normalize_name(column) == keyword
    )
    substring_matches = (
        column for keyword in keywords for column in columns if keyword in normalize_name(column)
    )
    return next(exact_matches, None) or next(substring_matches, None)


def _contains_keyword(column: str, keywords: Sequence[str]) -> bool:
    return any(keyword in normalize_name(column) for keyword in keywords)
