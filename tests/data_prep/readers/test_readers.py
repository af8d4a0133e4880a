import shutil

import pytest

from data_prep.datasets.dataset import prepare_dataset
from data_prep.datasets.splits import split_off_test, split_off_validation
from data_prep.errors import InputError
from data_prep.readers.aptos2019 import Aptos2019
from data_prep.readers.base import READERS, DirectoryReader
from data_prep.readers.folders import ClassDirectories
from data_prep.readers.mini_imagenet import MiniImageNet
from tests.builders import (
    write_aptos,
    write_class_directories,
    write_mini_imagenet,
    write_noise_image,
)

DIRECTORY_READERS = {
    name: reader_class
    for name, reader_class in READERS.entries.items()
    if issubclass(reader_class, DirectoryReader)
}


@pytest.mark.parametrize("reader_class", DIRECTORY_READERS.values(), ids=DIRECTORY_READERS)
def test_directory_reader_gives_setup_hint_when_root_is_missing(reader_class, tmp_path):
    with pytest.raises(InputError, match=rf"(?s)does not exist.* into {tmp_path}/absent"):
        prepare_dataset(reader_class(root=tmp_path / "absent"))


def test_aptos_merges_duplicate_images_and_excludes_those_with_conflicting_grades(tmp_path):
    image_directory = write_aptos(tmp_path, 4) / "train_images"
    shutil.copy(image_directory / "0a000.png", image_directory / "0a001.png")
    shutil.copy(image_directory / "1a000.png", image_directory / "2a000.png")
    dataset = prepare_dataset(Aptos2019(root=tmp_path))
    assert dataset.table["label"].value_counts().sort_index().tolist() == [4, 3, 3, 4, 4]
    assert dataset.table["patient"][0] == dataset.table["patient"][1]
    assert dataset.table["patient"].nunique() == 17
    assert dataset.duplicate_group_count == 2
    assert dataset.exclusions[-1].images == 2
    assert dataset.class_names == ("No DR", "Mild", "Moderate", "Severe", "Proliferative")
    assert "fellow eye" in dataset.caveats[0]


def test_aptos_rejects_grade_out_of_range(tmp_path):
    label_path = write_aptos(tmp_path, 1) / "train.csv"
    label_path.write_text(label_path.read_text().replace("4a000,4", "4a000,5"))
    with pytest.raises(InputError, match="line 6: the diagnosis '5'"):
        prepare_dataset(Aptos2019(root=tmp_path))


def test_aptos_lists_unreadable_and_missing_images(tmp_path):
    image_directory = write_aptos(tmp_path, 2) / "train_images"
    truncated_path = image_directory / "0a000.png"
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])
    (image_directory / "1a001.png").write_text("not an image")
    with pytest.raises(
        InputError, match=r"(?s)2 of 10 images cannot be read.*0a000.png.*1a001.png"
    ):
        prepare_dataset(Aptos2019(root=tmp_path))
    (image_directory / "3a000.png").unlink()
    with pytest.raises(InputError, match=r"(?s)1 of 10 listed images are missing.*3a000"):
        prepare_dataset(Aptos2019(root=tmp_path))


def test_mini_imagenet_assigns_classes_according_to_split_files(tmp_path):
    dataset = prepare_dataset(MiniImageNet(root=write_mini_imagenet(tmp_path, 2, 3)))
    test = split_off_test(dataset, separate_patients=True)
    base = split_off_validation(
        dataset, test.train, ways=2, new_classes=True, separate_patients=True
    )
    class_names = [
        sorted({dataset.class_names[label] for label in table["label"]})
        for table in (base.train, base.holdout, test.holdout)
    ]
    assert class_names == [["n0000", "n0001"], ["n1000", "n1001"], ["n2000", "n2001"]]


def test_class_directories_skips_hidden_files_and_uses_subdirectories_as_patients(tmp_path):
    names = ["a/p1/1", "a/p1/2", "a/p2/1", "b/p1/1", "a/p1/._1", "__MACOSX/a/1"]
    for seed, name in enumerate(names):
        write_noise_image(tmp_path / f"{name}.PNG", seed)
    dataset = prepare_dataset(ClassDirectories(root=tmp_path))
    assert dataset.class_names == ("a", "b")
    assert dataset.table["patient"].tolist() == [0, 0, 1, 0]
    nested_dataset = prepare_dataset(ClassDirectories(root=tmp_path, depth=2))
    assert nested_dataset.class_names == ("a/p1", "a/p2", "b/p1")


def test_dataset_id_changes_when_image_file_is_replaced(tmp_path):
    reader = ClassDirectories(root=write_class_directories(tmp_path, "ab", 2))
    initial_id = prepare_dataset(reader).id
    write_noise_image(tmp_path / "a/0.png", 99, size=(25, 25))
    assert prepare_dataset(reader).id != initial_id
