import shutil
from itertools import combinations

import pytest

from data_prep.cache import load_memmap
from data_prep.datasets.dataset import prepare_dataset
from data_prep.datasets.oversampling import oversample_dataset
from data_prep.datasets.splits import (
    select_cross_dataset_base,
    split_off_test,
    split_off_validation,
)
from data_prep.errors import InputError
from data_prep.progress import ignore_progress
from data_prep.readers.folders import ClassDirectories
from data_prep.readers.phantom import Phantom
from tests.builders import write_class_directories


def prepare_phantom(**config):
    return prepare_dataset(Phantom(image_size=32, patients=420, **config))


def find_overlap(first, second, column="patient"):
    return set(first[column]) & set(second[column])


def test_rule_1_split_off_test_excludes_patients_of_novel_classes_from_training(phantom):
    by_image = split_off_test(phantom, separate_patients=False)
    by_patient = split_off_test(phantom, separate_patients=True)
    assert find_overlap(by_image.train, by_image.holdout)
    assert not find_overlap(by_patient.train, by_patient.holdout)
    class_names = {phantom.class_names[label] for label in by_patient.holdout["label"]}
    assert class_names == {"Edema", "Hernia", "Pneumonia"}
    assert by_patient.train["label"].nunique() == 11


@pytest.mark.parametrize(
    "config",
    [
        {"masks": True, "test_classes": "heart"},
        {"test_base_classes": True, "test_classes": "Edema"},
    ],
)
def test_rule_1_split_off_test_is_patient_disjoint_when_base_classes_are_tested(config):
    dataset = prepare_dataset(Phantom(image_size=16, patients=140, **config))
    split = split_off_test(dataset, separate_patients=True)
    labels = set(dataset.table["label"])
    assert not find_overlap(split.train, split.holdout)
    assert set(split.holdout["label"]) == labels
    assert labels - set(split.train["label"]) == {dataset.class_names.index(config["test_classes"])}


@pytest.mark.parametrize("new_classes", [True, False])
def test_rule_2_split_off_validation_holds_out_classes_or_patients_like_the_test_split(new_classes):
    dataset = prepare_phantom() if new_classes else prepare_phantom(test_classes=[])
    test = split_off_test(dataset, separate_patients=True)
    validation = split_off_validation(
        dataset, test.train, ways=2, new_classes=new_classes, separate_patients=True
    )
    for pair in combinations([validation.train, validation.holdout, test.holdout], 2):
        assert not find_overlap(*pair)
        assert len(find_overlap(*pair, "label")) == (0 if new_classes else 14)


def test_split_off_validation_rejects_a_test_class():
    dataset = prepare_phantom(validation_classes=["hernia", "Mass"])
    with pytest.raises(InputError, match="'Hernia' is in both"):
        split_off_validation(
            dataset, dataset.table, ways=2, new_classes=True, separate_patients=True
        )


def test_split_off_test_matches_class_names_ignoring_case_and_with_wildcards():
    dataset = prepare_phantom(test_classes=["pleural thickening", "pneumo*"])
    holdout = split_off_test(dataset, separate_patients=True).holdout
    class_names = {dataset.class_names[label] for label in holdout["label"]}
    assert class_names == {"Pleural_Thickening", "Pneumonia", "Pneumothorax"}
    with pytest.raises(InputError, match="Did you mean 'Hernia'"):
        split_off_test(prepare_phantom(test_classes=["Hernea"]), separate_patients=True)


def test_rule_1_split_off_test_assigns_augmented_images_to_the_split_of_their_originals():
    unaugmented = prepare_phantom(test_classes=[])
    dataset = oversample_dataset(unaugmented, 120, ignore_progress)
    assert set(dataset.table["label"].value_counts()) == {120}
    images = load_memmap(dataset.store)
    augmented_row = dataset.table.index[-1]
    assert (images[augmented_row] != images[dataset.table["original"][augmented_row]]).any()

    by_patient = split_off_test(dataset, separate_patients=True)
    by_image = split_off_test(dataset, separate_patients=False)
    assert not find_overlap(by_patient.train, by_patient.holdout, "original")
    assert find_overlap(by_image.train, by_image.holdout, "original")
    expected = split_off_test(unaugmented, separate_patients=True).holdout
    assert set(by_patient.holdout["original"]) == set(expected.index)


def test_rule_1_cross_dataset_base_excludes_exact_duplicates_of_test_images(tmp_path):
    target = prepare_dataset(
        ClassDirectories(root=write_class_directories(tmp_path / "t", "ab", 4), test_classes="a")
    )
    write_class_directories(tmp_path / "s", "xy", 4, seed=1)
    shutil.copy(tmp_path / "t/a/0.png", tmp_path / "s/x/copy.png")
    source = prepare_dataset(ClassDirectories(root=tmp_path / "s"))
    test_table = split_off_test(target, separate_patients=True).holdout
    base = select_cross_dataset_base(source, target, test_table)
    paths = source.manifest.table["path"][base.index]
    assert len(paths) == 8
    assert not paths.str.contains("copy.png").any()


def test_rule_1_cross_dataset_base_excludes_test_patients(phantom):
    source = prepare_phantom(clahe=False, test_classes=[])
    test_table = split_off_test(phantom, separate_patients=True).holdout
    base = select_cross_dataset_base(source, phantom, test_table)
    assert len(base)
    assert not find_overlap(base, test_table)
