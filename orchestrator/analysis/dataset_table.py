"""The patient, class and metadata of each dataset row, read from `dataset-<id>.csv`."""

import io
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

NON_METADATA_COLUMNS = ("row", "class", "patient", "original", "image")
MAX_SUBGROUPS_PER_COLUMN = 8


class DatasetTable:
    """Each array has one entry per row of the image store, including the excluded rows."""

    def __init__(
        self, csv_content: bytes, class_names: Sequence[str], test_patients: Sequence[int]
    ) -> None:
        table = pd.read_csv(
            io.BytesIO(csv_content), keep_default_na=False, na_values=[""], dtype={"class": str}
        )
        table = table.set_axis(table["row"]).reindex(range(table["row"].max() + 1))
        self.patients = table["patient"].fillna(0).to_numpy(np.int64)
        self.labels = pd.Index(class_names).get_indexer(table["class"]).clip(0)
        self.test_mask = table["patient"].isin(test_patients).to_numpy()
        metadata_columns = [
            name for name in table if name not in NON_METADATA_COLUMNS and table[name].nunique() > 1
        ]
        self.metadata = table[metadata_columns]

    @cached_property
    def subgroup_masks(self) -> dict[tuple[str, str], np.ndarray]:
        """The row mask of each subgroup of the test patients, by column and value."""
        return {
            (str(name), value): self.metadata.index.isin(rows)
            for name, column in self.metadata[self.test_mask].items()
            for value, rows in _split_into_subgroups(column).items()
        }


def _split_into_subgroups(column: pd.Series) -> dict[str, pd.Index]:
    """Return the rows of each tertile of a continuous column, or of the most frequent values."""
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > MAX_SUBGROUPS_PER_COLUMN:
        tertiles = column.groupby(pd.qcut(column, 3, labels=False, duplicates="drop"))
        return {f"{values.min():g} to {values.max():g}": values.index for _, values in tertiles}
    return {
        value if isinstance(value, str) else f"{value:g}": column.index[column == value]
        for value in sorted(column.value_counts().index[:MAX_SUBGROUPS_PER_COLUMN])
    }
