"""Applies the dataset keys `where` and `split` to a manifest."""

import datetime
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import model_validator

from data_prep.config import BaseConfig, CaseInsensitive
from data_prep.errors import InputError, format_suggestion, prefix_errors
from data_prep.io.columns import parse_dates, parse_metadata
from data_prep.metadata.manifest import (
    IS_TEST_COLUMN,
    Manifest,
    exclude_rows,
    resolve_metadata_column,
)


class Range(BaseConfig):
    """A closed interval."""

    min: float = -np.inf
    max: float = np.inf


Condition = Range | tuple[str, ...] | str


class ColumnSplit(BaseConfig):
    """A test split that is defined by a metadata column."""

    column: str
    """The column that assigns images to the test split, such as a site, a scanner or a date."""
    test: Condition | None = None
    """The values of `column` that select test images, or a range such as `{min: 2020}`."""
    test_from: datetime.date | None = None
    """The first date of the test split, such as `2020-01-31`."""
    day_first: bool | None = None
    """Whether 01/02/2020 is in February. Required only if the dates do not determine the order."""
    support_from: Annotated[Literal["test", "base"], CaseInsensitive] = "test"
    """The source of test support sets. `base` samples them from held-out patients of the base
    split."""

    @model_validator(mode="after")
    def _validate_test_selector(self) -> "ColumnSplit":
        if (self.test is None) == (self.test_from is None):
            raise ValueError("set exactly one of `test` and `test_from`")
        return self


def mark_test_rows(manifest: Manifest, split: ColumnSplit) -> Manifest:
    """Add `IS_TEST_COLUMN`, and exclude the rows that have no value in `split.column`."""
    column = resolve_metadata_column(manifest.table, split.column, "split.column")
    values = manifest.table[column]
    is_empty = values.isna() | (values.astype("string") == "")
    table, exclusion = exclude_rows(manifest.table, is_empty, f"no {column}")
    if split.test is not None:
        is_test = _evaluate_condition(table[column], split.test, "split.test")
        selector = f"`test` ({_format_condition(split.test)})"
    else:
        with prefix_errors(f"column {column!r}"):
            dates = parse_dates(table[column].astype(str), day_first=split.day_first)
        is_test = dates >= pd.Timestamp(split.test_from)
        selector = f"`test_from` ({split.test_from})"
    if is_test.all() or not is_test.any():
        raise InputError(
            f"split: {selector} selects {is_test.sum():,} of {len(is_test):,} images by column "
            f"{column!r}. Choose a value that leaves images in both the base and the test split."
        )
    return replace(
        manifest,
        table=table.assign(**{IS_TEST_COLUMN: is_test}),
        exclusions=(*manifest.exclusions, exclusion),
    )


def filter_manifest(manifest: Manifest, conditions: Mapping[str, Condition]) -> Manifest:
    """Select the rows that satisfy all conditions, and record one exclusion per condition."""
    table = manifest.table
    exclusions = list(manifest.exclusions)
    for name, condition in conditions.items():
        column = resolve_metadata_column(manifest.table, name, "where")
        # Uses the unfiltered table, so that a value is valid even if its rows are already excluded.
        is_match = _evaluate_condition(manifest.table[column], condition, f"where.{name}")
        reason = f"{column} is not {_format_condition(condition)}"
        table, exclusion = exclude_rows(table, ~is_match[table.index], reason)
        exclusions.append(exclusion)
    return replace(manifest, table=table, exclusions=tuple(exclusions))


def _evaluate_condition(values: pd.Series, condition: Condition, key: str) -> pd.Series:
    """Return a boolean mask of the values that satisfy `condition`. Missing values never do."""
    if not pd.api.types.is_numeric_dtype(values):
        values = parse_metadata(values.fillna(""))
    is_numeric = pd.api.types.is_numeric_dtype(values)
    if isinstance(condition, Range):
        if not is_numeric:
            raise InputError(
                f"{key}: a range requires a numeric column, but {values.name!r} contains text. "
                "List the values instead."
            )
        return values.astype(float).between(condition.min, condition.max)
    requested_values = [condition] if isinstance(condition, str) else condition
    strings = values.map(lambda value: f"{value:g}" if is_numeric else value, na_action="ignore")
    casefolded = strings.astype("string").str.casefold()
    for value in requested_values:
        if not casefolded.isin([value.casefold()]).any():
            hint = format_suggestion(value, set(strings.dropna()))
            raise InputError(f"{key}: no image has the value {value!r}. {hint}")
    return casefolded.isin([value.casefold() for value in requested_values])


def _format_condition(condition: Condition) -> str:
    if isinstance(condition, Range):
        return f"from {condition.min:g} to {condition.max:g}"
    return condition if isinstance(condition, str) else " or ".join(condition)
