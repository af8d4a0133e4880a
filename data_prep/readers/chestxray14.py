"""ChestX-ray14 (Wang et al., CVPR 2017), in the NIH or the Kaggle layout."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from data_prep.errors import InputError, format_suggestion
from data_prep.io.image_discovery import get_image_stem, locate_images
from data_prep.io.tables import deduplicate_image_rows, normalize_name, read_table
from data_prep.metadata.manifest import Manifest, exclude_rows
from data_prep.metadata.patient_ids import parse_patient_ids
from data_prep.progress import ProgressCallback
from data_prep.readers.base import READERS, DirectoryReader, ImageSize

LABEL_FILE = "Data_Entry_2017_v2020.csv"
NOVEL_CLASSES = ("Edema", "Hernia", "Pneumonia")
BASE_CLASSES = (
    *("Atelectasis", "Cardiomegaly", "Consolidation", "Effusion", "Emphysema", "Fibrosis"),
    *("Infiltration", "Mass", "Nodule", "Pleural_Thickening", "Pneumothorax"),
)
NO_FINDING = "No Finding"
FRONTAL_VIEWS = ("PA", "AP")
KNOWN_VIEWS = (*FRONTAL_VIEWS, "LL", "RL", "LLD", "RLD", "LLO", "RLO", "LATERAL")
REQUIRED_COLUMNS = {
    "image": ["Image Index"],
    "label": ["Finding Labels"],
    "patient": ["Patient ID"],
    "view": ["View Position"],
}
OPTIONAL_COLUMNS = {"sex": ["Patient Gender", "Patient Sex"], "age": ["Patient Age"]}
AGE_UNITS_PER_YEAR = {"": 1, "Y": 1, "M": 12, "W": 52, "D": 365}
MAX_AGE_YEARS = 120  # The label file contains a few ages above 400.


@READERS.register("chestxray14")
class ChestXray14(DirectoryReader):
    default_smote = "support"
    setup_hint_template = (
        f"Download {LABEL_FILE} and the image archives from "
        "https://nihcc.app.box.com/v/ChestXray-NIHCC (or nih-chest-xrays/data on Kaggle), "
        "and copy them into {root}. Extracting the archives is optional."
    )

    image_size: ImageSize = 128
    colour: bool = False
    clahe: bool = True
    labels: Path | None = None
    """The label table: CSV, TSV, gzipped or xlsx. Default for `chestxray14`: the label file in
    `root`, under its original name."""

    def read_manifest(self, on_progress: ProgressCallback) -> Manifest:
        directory = self.directory  # Validates `root` before the label file is read.
        label_path = self.labels or self.find_label_file(
            LABEL_FILE, "Data_Entry_2017.csv", "sample_labels.csv"
        )
        manifest = read_labels(
            label_path.expanduser(), include_no_finding=self.normal_class is not None
        )
        image_paths = locate_images(directory, manifest.table["image"], self.setup_hint)
        table = manifest.table.drop(columns="image").assign(path=image_paths)
        return replace(manifest, table=table)


def read_labels(path: Path, *, include_no_finding: bool = False) -> Manifest:
    """List the frontal images with exactly one finding. The table has `image` instead of `path`."""
    table = read_table(path, REQUIRED_COLUMNS, OPTIONAL_COLUMNS)
    table["label"] = _parse_findings(path, table["label"])
    table["patient"] = _normalize_numeric_ids(parse_patient_ids(path, table["patient"]))
    table["view"] = _parse_views(path, table["view"])
    # Rows are deduplicated and sorted by stem, but files are located by their listed name.
    table["listed_name"] = table["image"]
    table["image"] = table["image"].map(get_image_stem)
    table = deduplicate_image_rows(path, table, ["label", "patient", "view"]).sort_values("image")
    table["image"] = table.pop("listed_name")

    is_excluded_normal = (table["label"] == NO_FINDING) & (not include_no_finding)
    table, no_finding = exclude_rows(table, is_excluded_normal, "no finding")
    is_multilabel = table["label"].str.contains("|", regex=False)
    table, multilabel = exclude_rows(table, is_multilabel, "several findings")
    is_frontal = table["view"].isin(FRONTAL_VIEWS)
    table, nonfrontal = exclude_rows(table, ~is_frontal, "neither PA nor AP")
    if "sex" in table:
        table["sex"] = table["sex"].str[:1].str.upper()
    if "age" in table:
        table["age"] = table["age"].map(_parse_age_years).astype("Int64")
    return Manifest(
        table,
        exclusions=(no_finding, multilabel, nonfrontal),
        test_classes=NOVEL_CLASSES,
        label_source="text mining of radiology reports",
    )


def _parse_findings(path: Path, values: pd.Series) -> pd.Series:
    """Return the canonical names of each row's findings, sorted and joined by `|`."""
    findings = {normalize_name(name): name for name in (*BASE_CLASSES, *NOVEL_CLASSES, NO_FINDING)}
    replacements = {}
    for line_number, value in values.drop_duplicates().items():
        names = [name for name in re.split(r"[|,;]", value) if name.strip()] or [value]
        for name in names:
            if normalize_name(name) not in findings:
                hint = format_suggestion(name, findings.values())
                raise InputError(f"{path}, line {line_number}: unknown finding {name!r}. {hint}")
        replacements[value] = "|".join(sorted({findings[normalize_name(name)] for name in names}))
    return values.map(replacements)


def _normalize_numeric_ids(patient_ids: pd.Series) -> pd.Series:
    """Remove the zero padding of the early release, and spreadsheet decimals and digit grouping."""
    digits = patient_ids.str.replace(r"[.,]0{1,2}$|[\s,.']", "", regex=True)
    return digits.str.lstrip("0").where(digits.str.isdigit(), patient_ids)


def _parse_views(path: Path, values: pd.Series) -> pd.Series:
    views = values.map(normalize_name).str.upper()
    if (is_unknown := ~views.isin(KNOWN_VIEWS)).any():
        view = views[is_unknown].iloc[0]
        hint = format_suggestion(view, KNOWN_VIEWS)
        raise InputError(f"{path}, line {is_unknown.idxmax()}: unknown view {view!r}. {hint}")
    return views


def _parse_age_years(age: str) -> int | None:
    """Parse an age such as 58, 058Y or 011M. Return None if it is invalid or implausible."""
    if not (match := re.fullmatch(r"(\d+)(?:[.,]\d*)?\s*([YMWD]?)", age.upper())):
        return None
    years = int(match[1]) // AGE_UNITS_PER_YEAR[match[2]]
    return years if years <= MAX_AGE_YEARS else None
