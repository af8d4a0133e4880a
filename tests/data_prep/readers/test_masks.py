import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from data_prep.cache import load_memmap
from data_prep.datasets.dataset import prepare_dataset
from data_prep.episodes.pool import SamplePool
from data_prep.errors import InputError
from data_prep.readers.base import READERS
from data_prep.readers.masks import Masks
from tests.builders import write_noise_image

LABEL_MAPS = np.zeros((4, 50, 70), np.uint8)
LABEL_MAPS[:, 5:23, 7:31] = 1
LABEL_MAPS[1:, 30:41, 40:61] = 2


def write_mask_dataset(root, masks_by_directory):
    for index in range(len(LABEL_MAPS)):
        write_noise_image(root / f"images/{index}.jpg", index, LABEL_MAPS.shape[1:])
        for name, masks in masks_by_directory.items():
            directory = root / "masks" / name
            directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(masks[index]).save(directory / f"{index}.png")
    return root


def test_label_maps_and_per_structure_files_give_equal_binary_masks(tmp_path):
    maps_root = write_mask_dataset(tmp_path / "maps", {"": LABEL_MAPS})
    rgba_masks = np.zeros((*LABEL_MAPS.shape, 4), np.uint8)
    rgba_masks[..., 0] = 200
    rgba_masks[..., 3] = 255 * (LABEL_MAPS == 2)
    files_root = write_mask_dataset(tmp_path / "files", {"a": LABEL_MAPS == 1, "b": rgba_masks})
    from_maps = prepare_dataset(Masks(root=maps_root, image_size=16, structures={"a": 1, "b": 2}))
    from_files = prepare_dataset(Masks(root=files_root, image_size=16))
    assert from_maps.id == from_files.id
    assert set(np.unique(load_memmap(from_maps.store)[..., -1])) == {0, 255}
    assert from_maps.table["patient"].tolist() == [0, 1, 2, 3] * 2
    support_mask = SamplePool.from_table(from_maps.table).supporting
    assert support_mask.tolist() == [True] * 4 + [False] + [True] * 3
    assert from_maps.duplicate_group_count == 0


def test_rule_1_masks_reader_uses_a_patient_table_in_its_root(tmp_path):
    write_mask_dataset(tmp_path, {"": LABEL_MAPS})
    (tmp_path / "Patients.csv").write_text("Image;Subject_Code\n0;a\n1.jpg;A\n2;b\n3;a\n")
    assert prepare_dataset(Masks(root=tmp_path)).table["patient"].tolist() == [0, 0, 1, 0] * 2


@pytest.mark.parametrize("placeholder", ["NaN", "n/a", "#REF!", "Unknown"])
@pytest.mark.parametrize("kind", ["masks", "csv", "chestxray14"])
def test_rule_1_readers_reject_a_placeholder_as_patient_id(tmp_path, kind, placeholder):
    header = "image,label,Patient ID,Image Index,Finding Labels,View Position\n"
    patient_ids = [1, placeholder, 2, 3]
    rows = [f"{row},a,{patient_id},{row},Mass,PA\n" for row, patient_id in enumerate(patient_ids)]
    table_path = write_mask_dataset(tmp_path, {"": LABEL_MAPS}) / "patients.csv"
    table_path.write_text(header + "".join(rows))
    config = {"root": tmp_path} if kind == "masks" else {"root": tmp_path, "labels": table_path}
    with pytest.raises(InputError, match="line 3: there is no patient id"):
        prepare_dataset(READERS[kind](**config))


def test_masks_reader_accepts_rgb_masks_with_a_name_suffix_in_an_archive(tmp_path):
    gray_root = write_mask_dataset(tmp_path / "gray", {"": LABEL_MAPS})
    expected = prepare_dataset(Masks(root=gray_root, image_size=21))
    resized = cv2.resize(LABEL_MAPS[3], (21, 21), interpolation=cv2.INTER_NEAREST_EXACT)
    assert (load_memmap(expected.store)[7, ..., -1] == 255 * (resized == 2)).all()
    palette = np.array([[0, 0, 0], [255, 0, 0], [0, 128, 1]], np.uint8)
    rgb_root = write_mask_dataset(tmp_path / "rgb", {"": palette[LABEL_MAPS]})
    for path in list(rgb_root.glob("masks/*")):
        path.rename(path.with_stem(f"{path.stem}_Mask"))
    archive_path = shutil.make_archive(rgb_root, "gztar", rgb_root)
    reader = Masks(root=archive_path, image_size=21, structures={"1": 0xFF0000, "2": 0x008001})
    assert prepare_dataset(reader).id == expected.id


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (None, "missing under .*\n  2.jpg"),
        (LABEL_MAPS[0, :40], "2.png: the mask has 70 x 40 pixels, but its image has 70 x 50"),
        (LABEL_MAPS[1], "2.png: the mask of one structure must have at most two values"),
    ],
)
def test_prepare_dataset_names_the_file_of_a_missing_or_invalid_mask(tmp_path, mask, message):
    path = write_mask_dataset(tmp_path, {"a": LABEL_MAPS == 1}) / "masks/a/2.png"
    path.unlink()
    if mask is not None:
        Image.fromarray(mask).save(path)
    with pytest.raises(InputError, match=message):
        prepare_dataset(Masks(root=tmp_path))
