"""A preprocessed dataset: a store of images, with labels and anonymous patient indices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from data_prep.cache import load_memmap
from data_prep.datasets.deduplication import (
    ImageStoreView,
    find_connected_components,
    group_exact_duplicates,
    group_near_duplicates,
)
from data_prep.errors import InputError, format_suggestion
from data_prep.hashing import compute_digest
from data_prep.io.tables import normalize_name
from data_prep.metadata.class_attributes import (
    ClassAttributes,
    read_attribute_table,
    select_class_attributes,
)
from data_prep.metadata.filters import filter_manifest, mark_test_rows
from data_prep.metadata.manifest import (
    IS_TEST_COLUMN,
    MASK_COLUMN,
    Exclusion,
    Manifest,
    exclude_rows,
)
from data_prep.preprocessing.image_store import compute_image_hashes, prepare_store
from data_prep.preprocessing.mask_store import prepare_store_with_masks
from data_prep.progress import ProgressCallback, ignore_progress
from data_prep.readers.base import Reader

NO_PATIENT_IDS_CAVEAT = (
    "The dataset has no patient ids, so patient-level data leakage cannot be ruled out."
)
KEYS_INCOMPATIBLE_WITH_MASKS = ("crop_border", "augment_to", "normal_class")


@dataclass(frozen=True, eq=False)
class Dataset:
    """`table` is indexed by the row of the store, and contains no identifier.

    Its columns are `label` (an index into `class_names`), `patient`, `original` (the source row
    of an augmented image, otherwise the row itself) and the reader's metadata. With masks, a class
    is a structure, `image` is the index of the file, and `drawn` is true for a nonempty mask.
    """

    reader: Reader
    manifest: Manifest
    store: str
    """The cache key of the images."""
    original_images: ImageStoreView
    """The images of the manifest's rows, without augmented images."""
    table: pd.DataFrame
    class_names: tuple[str, ...]
    exclusions: tuple[Exclusion, ...]
    duplicate_group_count: int
    merged_patient_count: int
    """The decrease in the patient count from merging patients who share a near-duplicate image."""

    @cached_property
    def id(self) -> str:
        """A digest of the content, so that a moved or re-saved dataset keeps its id."""
        columns = [self.table[name].to_numpy(np.int64) for name in ("label", "patient", "original")]
        return compute_digest(
            compute_image_hashes(self.store), self.rows, columns, self.class_names, self.is_ordinal
        )

    @property
    def rows(self) -> np.ndarray:
        return self.table.index.to_numpy(np.int64)

    @property
    def is_ordinal(self) -> bool:
        return bool(self.manifest.grades)

    @property
    def has_masks(self) -> bool:
        return MASK_COLUMN in self.manifest.table

    @cached_property
    def attributes(self) -> ClassAttributes:
        path = self.reader.attributes
        table = read_attribute_table(path.expanduser()) if path else self.manifest.attributes
        if table is None:
            raise InputError(
                "zero-shot learners require class attributes, but the dataset has none. "
                "Set its `attributes` key to a table with one row per class."
            )
        return select_class_attributes(table, self.class_names)

    @cached_property
    def normal(self) -> int | None:
        """The label of `normal_class`, which every episode includes."""
        if (normal_class := self.reader.normal_class) is None:
            return None
        if normal_class in self.class_names:
            return self.class_names.index(normal_class)
        for label, class_name in enumerate(self.class_names):
            if normalize_name(class_name) == normalize_name(normal_class):
                return label
        hint = format_suggestion(normal_class, self.class_names)
        raise InputError(f"normal_class: the dataset has no class {normal_class!r}. {hint}")

    @property
    def caveats(self) -> tuple[str, ...]:
        has_patient_ids = "patient" in self.manifest.table
        return self.manifest.caveats or (() if has_patient_ids else (NO_PATIENT_IDS_CAVEAT,))

    @cached_property
    def anonymized_csv(self) -> str:
        """The CSV text that maps the rows in stored predictions to classes and metadata."""
        table = self.table.assign(label=np.array(self.class_names)[self.table["label"]])
        table = table.drop(columns=[IS_TEST_COLUMN, "drawn"], errors="ignore")
        return str(table.rename(columns={"label": "class"}).to_csv(index_label="row"))


def prepare_dataset(reader: Reader, on_progress: ProgressCallback = ignore_progress) -> Dataset:
    """Read, filter and preprocess the images, and merge patients who share a near-duplicate."""
    manifest = filter_manifest(reader.read_manifest(on_progress), reader.where)
    if reader.split and len(manifest.table):
        manifest = mark_test_rows(manifest, reader.split)
    table = manifest.table.drop(columns=list(manifest.private_columns)).reset_index(drop=True)
    if table.empty:
        reasons = ", ".join(
            f"{exclusion.images:,} for {exclusion.reason}" for exclusion in manifest.exclusions
        )
        raise InputError(
            f"no image is left after the exclusions: {reasons}. Check `where` and the labels."
        )
    if MASK_COLUMN in table:
        _validate_mask_keys(reader)
        store_key = prepare_store_with_masks(table, reader.preprocessor, on_progress)
        file_indices = pd.factorize(table["path"])[0]
        has_foreground = load_memmap(store_key)[..., -1].any((1, 2))
        table = table.assign(image=file_indices, drawn=has_foreground)
    else:
        store_key = prepare_store(table["path"].tolist(), reader.preprocessor, on_progress)
        file_indices = np.arange(len(table))
    images = ImageStoreView(store_key, channels=3 if reader.colour else 1)
    image_groups = group_near_duplicates(images)
    table = table.drop(columns=["path", MASK_COLUMN], errors="ignore")

    unmerged_patients = pd.factorize(table["patient"])[0] if "patient" in table else file_indices
    table["patient"] = _merge_patients(unmerged_patients, image_groups)
    merged_patient_count = int(unmerged_patients.max() - table["patient"].max())
    table["original"] = table.index
    has_conflict = table["label"].groupby(group_exact_duplicates(images)).transform("nunique") > 1
    has_conflict &= (
        MASK_COLUMN not in manifest.table
    )  # With masks, an image has one row per structure.
    table, conflicts = exclude_rows(table, has_conflict, "identical images with conflicting labels")

    class_names = manifest.grades or tuple(sorted(set(table["label"])))
    labels_by_name = {name: label for label, name in enumerate(class_names)}
    files_per_group = pd.Series(file_indices).groupby(image_groups).nunique()
    return Dataset(
        reader=reader,
        manifest=manifest,
        store=store_key,
        original_images=images,
        table=table.assign(label=table["label"].map(labels_by_name)),
        class_names=class_names,
        exclusions=(*manifest.exclusions, conflicts),
        duplicate_group_count=int((files_per_group > 1).sum()),
        merged_patient_count=merged_patient_count,
    )


def _validate_mask_keys(reader: Reader) -> None:
    for key in KEYS_INCOMPATIBLE_WITH_MASKS:
        if value := getattr(reader, key):
            raise InputError(
                f"{key}={value!r} is not supported for a dataset with masks. Remove `{key}`."
            )


def _merge_patients(patients: np.ndarray, image_groups: np.ndarray) -> np.ndarray:
    """Return a patient index per row that is equal for patients linked by near-duplicates."""
    row_count = len(patients)
    # Each row is an edge of a bipartite graph between patients and image groups.
    components = find_connected_components(2 * row_count, patients, row_count + image_groups)
    return np.asarray(pd.factorize(components[patients])[0])
