"""Patient-disjoint train, validation and test splits of a dataset's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from data_prep.datasets.dataset import Dataset
from data_prep.datasets.deduplication import group_near_duplicates
from data_prep.errors import InputError, format_suggestion
from data_prep.metadata.manifest import IS_TEST_COLUMN
from data_prep.seeding import create_rng

MIN_VALIDATION_CLASSES = 3


@dataclass(frozen=True)
class Split:
    """Training rows and held-out rows. Rows that would cause data leakage are in neither."""

    train: pd.DataFrame
    holdout: pd.DataFrame


def get_novel_classes(dataset: Dataset) -> list[int]:
    """Return the labels of the test classes, or none if training and test share all classes."""
    patterns = dataset.reader.test_classes
    if patterns is None:
        patterns = dataset.manifest.test_classes
    labels = _match_classes(dataset, patterns, "test_classes")
    return [label for label in labels if label != dataset.normal]


def split_off_test(dataset: Dataset, *, separate_patients: bool) -> Split:
    """Hold out the test rows: by the split column, by novel classes, or else by patient."""
    table = dataset.table
    fraction = dataset.reader.test_fraction
    novel_labels = get_novel_classes(dataset)
    if IS_TEST_COLUMN in table:
        return _split_by_column(dataset, novel_labels, separate_patients)
    if dataset.has_masks:  # Every patient has every structure.
        split = _split_by_patient(table, fraction, separate_patients, "test")
        return Split(split.train[~split.train["label"].isin(novel_labels)], split.holdout)
    if novel_labels:
        is_shared = (table["label"] == dataset.normal) | dataset.reader.test_base_classes
        return _split_by_class(table, novel_labels, separate_patients, is_shared, fraction)
    return _split_by_patient(table, fraction, separate_patients, "test")


def split_off_validation(
    dataset: Dataset, base: pd.DataFrame, *, ways: int, new_classes: bool, separate_patients: bool
) -> Split:
    """Hold out part of `base` as the test split does: by class if `new_classes`, or by patient."""
    fraction = dataset.reader.validation_fraction
    if not new_classes or dataset.has_masks:
        return _split_by_patient(base, fraction, separate_patients, "validation")
    labels = _select_validation_classes(dataset, base, ways)
    labels = [label for label in labels if label != dataset.normal]
    is_shared = (base["label"] == dataset.normal) | dataset.reader.test_base_classes
    return _split_by_class(base, labels, separate_patients, is_shared, fraction)


def select_cross_dataset_base(
    source: Dataset, target: Dataset, test_table: pd.DataFrame
) -> pd.DataFrame:
    """Return the base rows of `source`, without the patients of `target`'s rows `test_table`.

    Patients are matched by near-duplicate images and by id. Equal ids in two datasets can be a
    coincidence, but excluding them only reduces the training data.
    """
    test_rows = target.table["original"][target.table["patient"].isin(test_table["patient"])]
    table = source.table
    groups = group_near_duplicates(source.original_images, target.original_images)
    source_groups, target_groups = np.split(groups, [len(source.manifest.table)])
    is_match = np.isin(source_groups[table["original"]], target_groups[test_rows])
    if "patient" in source.manifest.table and "patient" in target.manifest.table:
        test_patient_ids = target.manifest.table["patient"].iloc[test_rows]
        source_patient_ids = source.manifest.table["patient"].iloc[table["original"]]
        is_match |= source_patient_ids.isin(test_patient_ids).array
    is_leaked = table["patient"].isin(table["patient"][is_match])
    return table[~is_leaked & ~table["label"].isin(get_novel_classes(source))]


def _split_by_column(dataset: Dataset, novel_labels: list[int], separate_patients: bool) -> Split:
    table = dataset.table
    reader = dataset.reader
    is_test_class = table["label"].isin([*novel_labels, dataset.normal])
    is_test_class |= not novel_labels or reader.test_base_classes
    is_holdout = table[IS_TEST_COLUMN] & is_test_class
    is_novel = table["label"].isin(novel_labels)
    if reader.split and reader.split.support_from == "base":
        # As in deployment, the learner must not have been trained on the support set.
        shared = table[~table[IS_TEST_COLUMN] & is_test_class & ~is_novel]
        support = _split_by_patient(shared, reader.test_fraction, separate_patients, "support")
        is_holdout |= is_novel | table.index.isin(support.holdout.index)
    is_excluded = _expand_to_patients(table, is_holdout) if separate_patients else is_holdout
    return Split(table[~(is_excluded | is_novel | table[IS_TEST_COLUMN])], table[is_holdout])


def _split_by_class(
    table: pd.DataFrame,
    holdout_labels: list[int],
    separate_patients: bool,
    is_shared: pd.Series,
    fraction: float,
) -> Split:
    """Hold out `holdout_labels`, and `fraction` of the classes that both splits need."""
    is_holdout = table["label"].isin(holdout_labels)
    if is_shared.any():
        shared = table[is_shared & ~is_holdout]
        shared_split = _split_by_patient(shared, fraction, separate_patients, "normal")
        is_holdout |= table.index.isin(shared_split.holdout.index)
    is_excluded = _expand_to_patients(table, is_holdout) if separate_patients else is_holdout
    return Split(table[~is_excluded], table[is_holdout])


def _split_by_patient(
    table: pd.DataFrame, fraction: float, separate_patients: bool, seed_label: str
) -> Split:
    """Hold out `fraction` of each class's patients; of its images without `separate_patients`."""
    units = table["patient"] if separate_patients else table.index.to_series()
    labels = (table[table["original"] == table.index] if separate_patients else table)["label"]
    # A patient with several classes is stratified by the rarest, where sampling error matters most.
    rarest_first = labels.map(labels.value_counts()).sort_values(kind="stable").index
    strata = labels[rarest_first].groupby(units[rarest_first]).first()
    holdout_units = []
    for _, stratum in strata.groupby(strata):
        rng = create_rng("split", seed_label, int(stratum.iloc[0]))
        holdout_units.append(rng.permutation(stratum.index)[: round(fraction * len(stratum))])
    is_holdout = units.isin(np.concatenate([[], *holdout_units]))
    return Split(table[~is_holdout], table[is_holdout])


def _expand_to_patients(table: pd.DataFrame, row_mask: pd.Series) -> pd.Series:
    """Return a mask of all rows of the patients who have a row in `row_mask`."""
    return table["patient"].isin(table["patient"][row_mask])


def _select_validation_classes(dataset: Dataset, base: pd.DataFrame, ways: int) -> list[int]:
    """Return the configured classes, or the dataset's defaults, or else the rarest classes."""
    novel_labels = set(get_novel_classes(dataset))
    if patterns := dataset.reader.validation_classes:
        labels = _match_classes(dataset, patterns, "validation_classes")
        if overlap := set(labels) & novel_labels:
            raise InputError(
                f"{dataset.class_names[min(overlap)]!r} is in both `test_classes` and "
                "`validation_classes`. Test data must not affect model selection; remove the "
                "class from one of them."
            )
        return labels
    defaults = _match_classes(dataset, dataset.manifest.validation_classes, "validation_classes")
    if labels := sorted(set(defaults) - novel_labels):
        return labels
    disease_ways = ways - (dataset.normal is not None)
    return _select_rarest_classes(base[base["label"] != dataset.normal], disease_ways)


def _select_rarest_classes(base: pd.DataFrame, ways: int) -> list[int]:
    labels = base["label"][base["original"] == base.index]
    rarest_first = labels.value_counts().sort_index().sort_values(kind="stable").index.tolist()
    class_count = len(rarest_first)
    if class_count < 2 * ways:
        raise InputError(
            f"tuning and early stopping require {ways} base classes for validation and {ways} for "
            f"training, but there are {class_count}. Reduce `ways`, or disable `tune` and "
            "`early_stopping`."
        )
    target_count = max(ways, MIN_VALIDATION_CLASSES, class_count // 5)
    return rarest_first[: min(target_count, class_count - ways)]


def _match_classes(dataset: Dataset, patterns: Sequence[str], key: str) -> list[int]:
    """Return the sorted labels that match the names or wildcards of the configuration `key`."""
    labels_by_name = {name: label for label, name in enumerate(dataset.class_names)}
    folded_names = [_fold_class_name(name) for name in dataset.class_names]
    labels: set[int] = set()
    for pattern in patterns:
        if pattern in labels_by_name:
            labels.add(labels_by_name[pattern])
            continue
        wildcard = _fold_class_name(pattern).replace("[", "[[]")
        matches = [label for label, name in enumerate(folded_names) if fnmatchcase(name, wildcard)]
        if not matches:
            hint = format_suggestion(pattern, dataset.class_names)
            raise InputError(f"{key}: the dataset has no class {pattern!r}. {hint}")
        labels.update(matches)
    return sorted(labels)


def _fold_class_name(name: str) -> str:
    return name.strip().casefold().replace(" ", "_")
