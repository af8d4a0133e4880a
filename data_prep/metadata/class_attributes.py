"""Class attribute vectors for zero-shot methods."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from data_prep.errors import InputError, format_suggestion
from data_prep.io.columns import parse_numbers
from data_prep.io.tables import detect_header, normalize_name, read_table

ClassAttributes = tuple[tuple[float, ...], ...]
"""A hashable matrix of shape (classes, attributes)."""

CLASS_COLUMN = "class"


def read_attribute_table(path: Path) -> pd.DataFrame:
    """Return the numeric columns of a table, sorted by name and indexed by class name."""
    attribute_names = sorted(
        (name for name in detect_header(path) if normalize_name(name) != CLASS_COLUMN),
        key=normalize_name,
    )
    columns = {name: [name] for name in (CLASS_COLUMN, *attribute_names)}
    table = read_table(path, columns, allow_empty=attribute_names).drop_duplicates()
    # A column without any number contains comments, not an attribute.
    attributes = table[attribute_names].apply(parse_numbers).dropna(axis=1, how="all")
    if attributes.empty:
        raise InputError(f"{path} has no numeric column. Add one column for each attribute.")
    for name, values in attributes.items():
        if (is_invalid := ~np.isfinite(values)).any():
            raise InputError(
                f"{path}, line {is_invalid.idxmax()}: column {name!r} has the value "
                f"{table[name][is_invalid].iloc[0]!r}; expected a finite number."
            )
    class_names = table[CLASS_COLUMN]
    if (is_duplicate := class_names.map(normalize_name).duplicated()).any():
        raise InputError(
            f"{path}, line {is_duplicate.idxmax()}: class {class_names[is_duplicate].iloc[0]!r} "
            "is listed twice. Remove one row."
        )
    return attributes.set_axis(class_names)


def select_class_attributes(table: pd.DataFrame, class_names: Sequence[str]) -> ClassAttributes:
    """Return the rows of `class_names`, with each column divided by its maximum absolute value."""
    rows_by_class = dict(zip(map(normalize_name, table.index), table.to_numpy(float), strict=True))
    for name in class_names:
        if normalize_name(name) not in rows_by_class:
            hint = format_suggestion(name, table.index)
            raise InputError(f"attributes: the table has no row for {name!r}. {hint}")
    values = np.stack([rows_by_class[normalize_name(name)] for name in class_names])
    return tuple(map(tuple, (values / abs(values).max(0).clip(1e-12)).tolist()))
