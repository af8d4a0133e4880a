"""The samples of a split, from which episodes are sampled."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_prep.hashing import compute_digest

QUARTER_TURNS = 4


@dataclass(frozen=True, eq=False)
class SamplePool:
    """Parallel arrays with one entry per sample. Trial ids hash the field names and the dtypes."""

    label: np.ndarray
    row: np.ndarray
    """The store row of the source image."""
    partner: np.ndarray
    """The store row of the SMOTE neighbor. It equals `row` for other samples."""
    step: np.ndarray
    """The interpolation weight of the image at `partner`."""
    turns: np.ndarray
    """The number of 90-degree rotations, applied after the interpolation."""
    patients: np.ndarray
    """(samples, 2): the patients of `row` and of `partner`."""
    queryable: np.ndarray
    """A mask of the samples that can be in a query set."""
    stratum: np.ndarray | None = None
    """If set, each episode uses one stratum, and stratum -1 is never sampled."""
    supporting: np.ndarray | None = None
    """If set, a mask of the samples that can be in a support set."""
    anchored: np.ndarray | None = None
    """If set, a mask of the normal class, which every episode includes."""

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> "SamplePool":
        """Return one sample for each row of a dataset's table."""
        rows = table.index.to_numpy(np.int64)
        patients = table["patient"].to_numpy(np.int64)
        return cls(
            label=table["label"].to_numpy(np.int64),
            row=rows,
            partner=rows,
            step=np.zeros(len(rows), np.float32),
            turns=np.zeros(len(rows), np.int8),
            patients=np.stack([patients, patients], axis=1),
            queryable=np.ones(len(rows), bool),
            supporting=table["drawn"].to_numpy(bool) if "drawn" in table else None,
        )

    @classmethod
    def concatenate(cls, pools: list["SamplePool"]) -> "SamplePool":
        parts = [pool._get_arrays() for pool in pools]
        return cls(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    @classmethod
    def load(cls, path: Path) -> "SamplePool":
        with np.load(path) as arrays:
            return cls(**arrays)

    def save(self, path: Path) -> None:
        np.savez(path, **self._get_arrays())

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def id(self) -> str:
        return compute_digest(self._get_arrays())

    @cached_property
    def classes(self) -> np.ndarray:
        return np.unique(self.label)

    @cached_property
    def normal_class_index(self) -> int | None:
        """The index of the normal class in `classes`, or None if it has no samples."""
        if self.anchored is None or not self.anchored.any():
            return None
        return int(self.classes.searchsorted(self.label[self.anchored.argmax()]))

    def add_rotations(self, class_count: int, *, as_new_classes: bool) -> "SamplePool":
        """Add each sample rotated by 90, 180 and 270 degrees, with the same patients."""
        label_offset = class_count if as_new_classes else 0
        return SamplePool.concatenate(
            [
                replace(self, label=self.label + turns * label_offset, turns=self.turns + turns)
                for turns in range(QUARTER_TURNS)
            ]
        )

    def ignore_patient_ids(self) -> "SamplePool":
        """Assign a distinct patient to each sample, as in the published protocols."""
        return replace(self, patients=np.arange(len(self)).repeat(2).reshape(-1, 2))

    def stratify_by(self, column: pd.Series) -> "SamplePool":
        """Stratify by a column of the dataset. A SMOTE sample between two strata is in neither."""
        codes = pd.Series(pd.factorize(column, sort=True)[0], column.index)
        row_codes = codes[self.row].to_numpy()
        partner_codes = codes[self.partner].to_numpy()
        return replace(self, stratum=np.where(row_codes == partner_codes, row_codes, -1))

    def select_samples(self, indices: np.ndarray) -> "SamplePool":
        """Return the samples at `indices` as a pool without strata."""
        arrays = self._get_arrays()
        arrays.pop("stratum", None)
        return SamplePool(**{name: array[indices] for name, array in arrays.items()})

    def _get_arrays(self) -> dict[str, Any]:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in arrays.items() if array is not None}
