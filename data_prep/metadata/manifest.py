"""The output of a reader: one row per image, and counts of the excluded images."""

from dataclasses import dataclass

import pandas as pd

from data_prep.errors import InputError, format_suggestion

IS_TEST_COLUMN = "test_side"
"""Boolean column of datasets that have a predefined test split."""
MASK_COLUMN = "mask"
"""Column of datasets with masks, which have one row per image and structure."""
RESERVED_COLUMNS = (
    "path",
    "label",
    "patient",
    "original",
    "image",
    MASK_COLUMN,
    "drawn",
    IS_TEST_COLUMN,
)
"""Columns that are not metadata."""


@dataclass(frozen=True)
class Exclusion:
    """The number of images excluded for one reason, and of patients with no remaining image."""

    reason: str
    images: int
    patients: int


@dataclass(frozen=True)
class Manifest:
    """The images of a dataset, and the properties that its reader knows."""

    table: pd.DataFrame
    """Has the columns `path`, `label` and optionally `patient`. Other columns are metadata, which
    must be safe to publish unless they are in `private_columns`."""
    exclusions: tuple[Exclusion, ...] = ()
    test_classes: tuple[str, ...] = ()
    validation_classes: tuple[str, ...] = ()
    grades: tuple[str, ...] = ()
    """Ordinal classes in order of increasing severity. Empty for nominal classes."""
    is_synthetic: bool = False
    caveats: tuple[str, ...] = ()
    private_columns: tuple[str, ...] = ()
    """Columns that only filters and splits can read."""
    label_source: str = ""
    """How the labels were produced, if that is published."""
    parent_dataset: str = ""
    """A pretraining dataset that contains these images."""
    attributes: pd.DataFrame | None = None
    """Attribute vectors, indexed by class name."""


def exclude_rows(
    table: pd.DataFrame, is_excluded: pd.Series, reason: str
) -> tuple[pd.DataFrame, Exclusion]:
    """Return the remaining rows and the exclusion. `reason` is stored in the participant flow."""
    remaining_rows = table[~is_excluded]
    patient_count = _count_patients(table) - _count_patients(remaining_rows)
    return remaining_rows, Exclusion(reason, int(is_excluded.sum()), patient_count)


def count_images(table: pd.DataFrame) -> int:
    """Count distinct images. A dataset with masks can have several rows per image."""
    return int(table["image"].nunique()) if "drawn" in table else len(table)


def resolve_metadata_column(table: pd.DataFrame, name: str, key: str) -> str:
    """Return the metadata column that equals `name`, ignoring case.

    Args:
        key: The sweep file key that contains `name`, for the error message.
    """
    columns = {column.casefold(): column for column in table if column not in RESERVED_COLUMNS}
    if name.casefold() not in columns:
        hint = format_suggestion(name, columns.values()) if columns else "It has no metadata."
        raise InputError(f"{key}: the dataset has no metadata column {name!r}. {hint}")
    return str(columns[name.casefold()])


def _count_patients(table: pd.DataFrame) -> int:
    return int(table["patient"].nunique()) if "patient" in table else len(table)
