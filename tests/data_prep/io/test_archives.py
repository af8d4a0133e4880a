import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from data_prep.cache import load_memmap
from data_prep.datasets.dataset import prepare_dataset
from data_prep.datasets.splits import split_off_test
from data_prep.errors import InputError
from data_prep.progress import ignore_progress
from data_prep.readers.chestxray14 import LABEL_FILE, ChestXray14
from data_prep.readers.folders import ClassDirectories
from data_prep.readers.medmnist import MedMnist
from data_prep.readers.phantom import Phantom
from tests.builders import write_class_directories


def compute_dataset_id(root):
    return prepare_dataset(ChestXray14(root=root, image_size=16)).id


def test_archives_give_same_dataset_id_as_extracted_files_unless_truncated(tmp_path):
    extracted_directory = tmp_path / "extracted"
    Phantom(image_size=16, patients=28).write_dataset(extracted_directory, ignore_progress)
    nih_directory = tmp_path / "nih"
    nih_directory.mkdir()
    shutil.copy(extracted_directory / LABEL_FILE, nih_directory)
    image_paths = sorted(extracted_directory.glob("images/*"), reverse=True)
    for index in (0, 1):
        with tarfile.open(nih_directory / f"images_00{index}.tar.gz", "w:gz") as archive:
            for path in image_paths[index::2]:
                archive.add(path, f"images/{path.name}")
    kaggle_archive = shutil.make_archive(tmp_path / "kaggle/archive", "zip", extracted_directory)

    expected_id = compute_dataset_id(extracted_directory)
    assert compute_dataset_id(nih_directory) == expected_id
    assert compute_dataset_id(kaggle_archive) == expected_id
    assert compute_dataset_id(tmp_path / "kaggle") == expected_id
    assert len(list(nih_directory.iterdir())) == 3

    truncated_path = nih_directory / "images_001.tar.gz"
    truncated_path.write_bytes(truncated_path.read_bytes()[:-400])
    with pytest.raises(InputError, match=r"images_001\.tar\.gz cannot be read"):
        compute_dataset_id(nih_directory)


def test_zip_member_with_parent_directory_path_is_ignored_and_not_extracted(tmp_path):
    root = write_class_directories(tmp_path / "nested/extracted", ["a", "b"], 1)
    archive_path = tmp_path / "nested/data.zip"
    with zipfile.ZipFile(archive_path, "w") as archive:
        for name in ("a/0.png", "b/0.png"):
            archive.write(root / name, name)
        archive.writestr("../outside.png", (root / "a/0.png").read_bytes())
    initial_paths = set(tmp_path.rglob("*"))
    archived_dataset = prepare_dataset(ClassDirectories(root=archive_path))
    assert archived_dataset.id == prepare_dataset(ClassDirectories(root=root)).id
    assert set(tmp_path.rglob("*")) == initial_paths


def test_medmnist_npz_preserves_pixels_labels_and_official_split(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (9, 28, 28), dtype=np.uint8)
    rows_by_split = {"train": slice(4), "val": slice(4, 6), "test": slice(6, 9)}
    arrays = {"images": images, "labels": np.arange(9)[:, None] % 2}
    np.savez_compressed(
        tmp_path / "data.npz",
        **{
            f"{split}_{name}": array[rows]
            for split, rows in rows_by_split.items()
            for name, array in arrays.items()
        },
    )
    reader = MedMnist(
        root=tmp_path / "data.npz", image_size=28, colour=False, class_names=["n", "y"]
    )
    dataset = prepare_dataset(reader)
    np.testing.assert_array_equal(load_memmap(dataset.store)[..., 0], images)
    assert dataset.table["label"].tolist() == [0, 1] * 4 + [0]
    assert split_off_test(dataset, separate_patients=True).holdout.index.tolist() == [6, 7, 8]
