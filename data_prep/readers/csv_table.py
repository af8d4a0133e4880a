"""A custom dataset that a label table describes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import pandas as pd
from pydantic import Field

from data_prep.errors import InputError, format_suggestion
from data_prep.io.archives import split_archive_path
from data_prep.io.columns import canonicalize_values, parse_metadata
from data_prep.io.image_discovery import locate_images
from data_prep.io.tables import deduplicate_image_rows, normalize_name, read_table
from data_prep.metadata.manifest import RESERVED_COLUMNS, Manifest, exclude_rows
from data_prep.metadata.patient_ids import (
    PATIENT_COLUMN_ALIASES,
    add_dicom_patient_ids,
    parse_patient_ids,
)
from data_prep.progress import ProgressCallback
from data_prep.readers.base import READERS, ImageSize, Reader

DEFAULT_METADATA_ALIASES = {
    "view": ["view", "view position", "AP/PA"],
    "sex": ["sex", "gender", "patient sex", "patient gender"],
    "age": ["age", "patient age"],
}
POSITIVE_INDICATORS = ("1", "true", "yes", "y", "x")
NEGATIVE_INDICATORS = ("", "0", "false", "no", "n")
UNCERTAIN_INDICATOR = "-1"
INDICATOR_VALUES = (*POSITIVE_INDICATORS, *NEGATIVE_INDICATORS, UNCERTAIN_INDICATOR)
CLASS_COLUMN_PREFIX = "="  # Prevents collisions between class names and other column names.
MAX_CATEGORY_COUNT = 100


@dataclass(frozen=True)
class _RawTable:
    """The unparsed columns of a label table, and the names of its metadata columns."""

    values: pd.DataFrame
    public_columns: tuple[str, ...]
    private_columns: tuple[str, ...]


@READERS.register("csv")
class LabelTable(Reader):
    labels: Path
    """The label table: CSV, TSV, gzipped or xlsx."""
    root: Path | None = None
    """The directory or archive that contains the images. Default: the directory of `labels`."""
    image_size: ImageSize = 128
    image_column: str = "image"
    """The column of file names or paths. A suffix can be absent or differ from that of the file."""
    label_column: str = "label"
    """The column of class names. Multiple names in one value are separated by `|`, `;` or `,`."""
    class_columns: tuple[str, ...] = Field(default=())
    """Replaces `label_column` with one indicator column per class: 1 (positive), 0 or empty
    (negative), -1 (uncertain)."""
    patient_column: str | None = None
    """The column of patient ids. Default: a column named patient, subject, participant or MRN,
    optionally followed by id, number or code; otherwise the DICOM PatientID."""
    patient_pattern: re.Pattern[str] | None = None
    """Replaces `patient_column` with a regular expression that matches the patient id in the image
    name, such as `patient\\d+`."""
    metadata: tuple[str, ...] = Field(default=())
    """Columns to store with the results, in addition to any view, sex and age columns."""
    grades: tuple[str, ...] = Field(default=())
    """For ordinal labels, the classes in order of increasing severity."""

    def read_manifest(self, on_progress: ProgressCallback) -> Manifest:
        label_path = self.labels.expanduser()
        root = (self.root or label_path.parent).expanduser()
        if not (root.is_dir() or split_archive_path(str(root))):
            raise InputError(
                f"the directory {root} does not exist. Set `root` to the image directory."
            )
        raw = self._read_raw_table(label_path)
        table = raw.values[["image", *raw.public_columns, *raw.private_columns]]
        table = table.assign(label=self._parse_labels(label_path, raw.values))
        if self.patient_pattern or "patient" in raw.values:
            table["patient"] = parse_patient_ids(label_path, self._extract_patient_ids(raw.values))
        hint = f"Correct the names in column {self.image_column!r}, or set `root`."
        table["path"] = locate_images(root, table["image"], hint)
        # Different names can resolve to the same file.
        table["image"] = table.groupby("path")["image"].transform("first")
        compared_columns = [column for column in ("label", "patient") if column in table]
        table = deduplicate_image_rows(label_path, table, compared_columns)
        table = table.sort_values("path").drop(columns="image")
        for column in raw.public_columns:
            table[column] = _parse_public_metadata(column, table[column])
        manifest = Manifest(table, private_columns=raw.private_columns)
        if "patient" not in table:
            manifest = add_dicom_patient_ids(manifest)
        return self._select_single_label_rows(manifest)

    def _read_raw_table(self, path: Path) -> _RawTable:
        required = {"image": [self.image_column]}
        if self.class_columns:
            required |= {CLASS_COLUMN_PREFIX + name: [name] for name in self.class_columns}
        else:
            required["label"] = [self.label_column]
        optional: dict[str, Sequence[str]] = {}
        if self.patient_column:
            required["patient"] = [self.patient_column]
        else:
            optional["patient"] = PATIENT_COLUMN_ALIASES

        requested = self._collect_requested_metadata()
        for column, aliases in DEFAULT_METADATA_ALIASES.items():
            if requested.pop(column, None):
                required[column] = aliases
            elif requested.keys().isdisjoint(map(normalize_name, aliases)):
                optional[column] = aliases
        required |= {column: [column] for column in requested.values()}

        allow_empty = required.keys() - {"image", "label", "patient"}
        table = read_table(path, required, optional, allow_empty)
        private_columns = tuple(
            column for column in requested.values() if column not in self.metadata
        )
        public_columns = tuple(
            column
            for column in (*DEFAULT_METADATA_ALIASES, *requested.values())
            if column in table and column not in private_columns
        )
        return _RawTable(table, public_columns, private_columns)

    def _collect_requested_metadata(self) -> dict[str, str]:
        """Return the columns that `where`, `split` and `metadata` name, by normalized name."""
        split_columns = [self.split.column] if self.split else []
        requested = {
            normalize_name(column): column
            for column in (*self.where, *split_columns, *self.metadata)
        }
        forbidden_columns = (
            *RESERVED_COLUMNS,
            *PATIENT_COLUMN_ALIASES,
            "row",
            "class",
            self.image_column,
            self.patient_column or "",
        )
        if conflicts := requested.keys() & map(normalize_name, forbidden_columns):
            raise InputError(
                f"column {requested[min(conflicts)]!r} cannot be used as metadata, because it is "
                "an identifier or has a reserved name. Remove it from `metadata`, `where` and "
                "`split`."
            )
        return requested

    def _parse_labels(self, path: Path, table: pd.DataFrame) -> pd.Series:
        """Return a tuple of class names for each row, or `(None,)` if a label is uncertain."""
        if not self.class_columns:
            return _parse_label_lists(table["label"])
        indicators = pd.DataFrame(
            {
                name: canonicalize_values(table[CLASS_COLUMN_PREFIX + name]).str.casefold()
                for name in self.class_columns
            }
        )
        for name, values in indicators.items():
            if (is_invalid := ~values.isin(INDICATOR_VALUES)).any():
                raise InputError(
                    f"{path}, line {is_invalid.idxmax()}: column {name!r} has the value "
                    f"{values[is_invalid].iloc[0]!r}; expected 1, 0, -1 (uncertain) or no value."
                )
        positive_masks = indicators.isin(POSITIVE_INDICATORS).to_numpy().tolist()
        uncertain_mask = (indicators == UNCERTAIN_INDICATOR).any(axis=1)
        # A normal class without a column is the label of rows that have no positive indicator.
        has_implicit_normal = self.normal_class not in (None, *self.class_columns)
        default_labels = (self.normal_class,) if has_implicit_normal else ()
        labels = [
            (None,) if is_uncertain else tuple(compress(self.class_columns, mask)) or default_labels
            for mask, is_uncertain in zip(positive_masks, uncertain_mask, strict=True)
        ]
        return pd.Series(labels, table.index)

    def _extract_patient_ids(self, table: pd.DataFrame) -> pd.Series:
        if not (pattern := self.patient_pattern):
            return table["patient"]
        return table["image"].map(lambda name: match[0] if (match := pattern.search(name)) else "")

    def _select_single_label_rows(self, manifest: Manifest) -> Manifest:
        """Exclude rows without exactly one certain label, and unpack the label tuples."""
        table = manifest.table
        is_uncertain = table["label"].map(lambda names: None in names)
        table, uncertain = exclude_rows(table, is_uncertain, "uncertain findings")
        table, no_finding = exclude_rows(table, table["label"].map(len) == 0, "no finding")
        table, multilabel = exclude_rows(table, table["label"].map(len) > 1, "several findings")
        labels = table["label"].map(lambda names: names[0])
        if self.grades:
            labels = _match_grades(labels, self.grades)
        return replace(
            manifest,
            table=table.assign(label=labels),
            exclusions=(uncertain, no_finding, multilabel),
            grades=self.grades,
        )


def _match_grades(labels: pd.Series, grades: Sequence[str]) -> pd.Series:
    """Replace each label with the grade that equals it, ignoring case."""
    grades_by_key = {grade.casefold(): grade for grade in grades}
    for label in labels.unique():
        if label.casefold() not in grades_by_key:
            hint = format_suggestion(label, grades)
            raise InputError(f"grades: the label {label!r} is not in the list. {hint}")
    return labels.map(lambda label: grades_by_key[label.casefold()])


def _parse_label_lists(values: pd.Series) -> pd.Series:
    """Split each value into a sorted tuple of class names.

    `|` and `;` are always separators. A comma is one only if each resulting part also occurs as a
    class name elsewhere in the column.
    """
    names = canonicalize_values(values).str.split(r"[|;]").explode().str.strip()
    standalone_names = set(names.str.casefold())

    def split_on_commas(name: str) -> list[str]:
        parts = [part.strip() for part in name.split(",")]
        return parts if all(part.casefold() in standalone_names for part in parts) else [name]

    names = names.map({name: split_on_commas(name) for name in set(names)}).explode()
    names = canonicalize_values(names[names != ""])
    labels_by_line: dict[int, set[str]] = {line_number: set() for line_number in values.index}
    for line_number, name in names.items():
        labels_by_line[line_number].add(name)
    return pd.Series([tuple(sorted(labels)) for labels in labels_by_line.values()], values.index)


def _parse_public_metadata(column: str, values: pd.Series) -> pd.Series:
    """Parse a column that is stored with the results. Reject text that could identify patients."""
    if column == "sex":
        values = values.str.replace(
            r"(?i)^(m|f)(?:e?m?ale)?$", lambda match: match[1].upper(), regex=True
        )
    if column == "age":
        values = values.str.replace(r"(?i)^0*(\d+) ?y(?:ears?|rs?)?$", r"\1", regex=True)
    values = parse_metadata(values)
    if not pd.api.types.is_numeric_dtype(values) and values.nunique() > MAX_CATEGORY_COUNT:
        raise InputError(
            f"column {column!r} has {values.nunique():,} distinct text values, which could "
            "identify patients. A metadata column must be numeric or have at most "
            f"{MAX_CATEGORY_COUNT} categories."
        )
    return values
