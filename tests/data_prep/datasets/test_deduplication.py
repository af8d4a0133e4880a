import cv2
import numpy as np
import pytest
from PIL import Image

from data_prep.cache import get_cache_path, save_array
from data_prep.datasets.dataset import prepare_dataset
from data_prep.datasets.deduplication import ImageStoreView, group_near_duplicates
from data_prep.datasets.splits import select_cross_dataset_base
from data_prep.readers.folders import ClassDirectories


def generate_image(seed):
    """All images share their low-frequency content, as X-rays do."""
    noise = np.random.default_rng(seed).normal(0, 6, (24, 24))
    values = np.linspace(40, 200, 200) + cv2.resize(noise, (200, 200), None, 0, 0, cv2.INTER_CUBIC)
    return Image.fromarray(values.astype(np.uint8))


def write_images(root, seeds):
    for seed in seeds:
        class_directory = root / "ab"[seed % 2]
        class_directory.mkdir(parents=True, exist_ok=True)
        generate_image(seed).save(class_directory / f"{seed}.png")
    return root


@pytest.mark.parametrize(
    ("file_name", "transform"),
    [
        ("0.jpg", lambda image: image),
        ("0_small.png", lambda image: image.resize((130, 130))),
        ("0_bright.png", lambda image: image.point(lambda value: 1.1 * value + 10)),
    ],
)
def test_rule_1_prepare_dataset_merges_patients_of_near_duplicates(tmp_path, file_name, transform):
    write_images(tmp_path, range(8))
    transform(generate_image(0)).save(tmp_path / "a" / file_name)
    dataset = prepare_dataset(ClassDirectories(root=tmp_path))
    assert dataset.table["patient"].tolist() == [0, 0, 1, 2, 3, 4, 5, 6, 7]
    assert dataset.duplicate_group_count == 1


def test_rule_1_cross_dataset_base_excludes_near_duplicates_of_test_images(tmp_path):
    generate_image(0).save(write_images(tmp_path / "source", [10, 11]) / "a/copy.jpg")
    source = prepare_dataset(ClassDirectories(root=tmp_path / "source"))
    target = prepare_dataset(
        ClassDirectories(root=write_images(tmp_path / "target", [0, 1]), colour=False)
    )
    assert select_cross_dataset_base(source, target, target.table).index.tolist() == [0, 2]


def test_group_near_duplicates_ignores_a_shared_fundus_rim():
    disc = np.hypot(*(np.indices((200, 200)) - 99.5)) < 95
    images = np.stack([disc * (np.asarray(generate_image(seed)) / 4 + 150) for seed in range(50)])
    save_array(get_cache_path("fundi.npy"), images[..., None].astype(np.uint8))
    assert len(set(group_near_duplicates(ImageStoreView("fundi.npy", 1)))) == 50


def test_group_near_duplicates_finds_all_pairs_among_thousands_of_images():
    rng = np.random.default_rng(0)
    originals = rng.normal(128, 20, (6000, 32, 32, 1))
    duplicates = originals[:200] + rng.normal(0, 4, (200, 32, 32, 1))  # A correlation of 0.98.
    constant_images = np.arange(2).reshape(2, 1, 1, 1) + np.zeros((32, 32, 1))
    images = np.concatenate([originals, duplicates, constant_images])
    save_array(get_cache_path("many.npy"), images.astype(np.uint8))
    groups = group_near_duplicates(ImageStoreView("many.npy", 1))
    assert (groups[:200] == groups[6000:6200]).all()
    assert len(set(groups)) == 6002
