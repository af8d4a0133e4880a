"""Times each reader on a small and a large generated dataset. The baseline only decodes the files.

Usage: python -m benchmarks.readers [SMALL_COUNT LARGE_COUNT]. The images are tiny, so that the
readers' overhead is measurable. The large mask dataset has LARGE_COUNT / 100 images of 1024 px.
"""

import os
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pandas as pd
import pydicom

from benchmarks.preparation import decode_with_opencv, measure_decoding_seconds
from benchmarks.workloads import measure_seconds
from data_prep.datasets.dataset import prepare_dataset
from data_prep.readers.base import READERS
from data_prep.readers.chestxray14 import BASE_CLASSES, LABEL_FILE, NOVEL_CLASSES
from data_prep.readers.phantom_images import STRUCTURES, render_radiograph

IMAGE_SIZE = 32
CLASS_NAMES = [*BASE_CLASSES, *NOVEL_CLASSES]


def write_classes(root, image_count):
    """Write one set of images with the label files of every layout. Return the reader configs."""
    shape = (image_count, IMAGE_SIZE, IMAGE_SIZE)
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    rows = np.arange(image_count)
    names = [f"{row:08}.png" for row in rows]
    labels = np.resize(CLASS_NAMES, image_count)
    for class_name in CLASS_NAMES:
        (root / "images" / class_name).mkdir(parents=True)
    for label, name, image in zip(labels, names, images, strict=True):
        cv2.imwrite(str(root / f"images/{label}/{name}"), image)
    table = pd.DataFrame({"image": names, "label": labels, "patient": rows // 3, "view": "PA"})
    table.to_csv(root / "list.csv", index=False)
    nih_header = ["Image Index", "Finding Labels", "Patient ID", "View Position"]
    table.to_csv(root / LABEL_FILE, header=nih_header, index=False)
    table.assign(id_code=names, diagnosis=rows % 5, filename=names).to_csv(root / "train.csv")
    for split in ("val", "test"):
        table[:1].assign(filename=names[:1]).to_csv(root / f"{split}.csv")
    arrays = {}
    for split, split_rows in zip(("train", "val", "test"), np.array_split(rows, 3), strict=True):
        arrays[f"{split}_images"] = images[split_rows]
        arrays[f"{split}_labels"] = split_rows % 5
    np.savez_compressed(root / "set.npz", **arrays)
    return {
        "chestxray14": {"kind": "chestxray14", "root": root},
        "aptos2019": {"kind": "aptos2019", "root": root},
        "mini_imagenet": {"kind": "mini_imagenet", "root": root},
        "csv": {"kind": "csv", "labels": root / "list.csv"},
        "folders": {"kind": "folders", "root": root / "images"},
        "medmnist": {"kind": "medmnist", "root": root / "set.npz"},
    }


def write_container_formats(root, image_count):
    """Write the same images as zip, tar.gz and DICOM, and their labels as xlsx."""
    configs = write_classes(root, image_count)
    pd.read_csv(root / "list.csv").to_excel(root / "list.xlsx", index=False)
    with zipfile.ZipFile(root / "a.zip", "w") as archive:
        for path in root.glob("images/*/*"):
            archive.write(path, path.relative_to(root))
    with tarfile.open(root / "a.tgz", "w:gz", compresslevel=1) as archive:
        archive.add(root / "images", "images")
    dicom = pydicom.Dataset()
    dicom.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    for index, path in enumerate(root.glob("images/*/*")):
        dicom.PatientID = str(index // 3)
        dicom.set_pixel_data(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), "MONOCHROME2", 8)
        directory = root / "scans" / path.parent.name
        directory.mkdir(parents=True, exist_ok=True)
        dicom.save_as(directory / f"IM{index}", enforce_file_format=True)
    return {
        "xlsx": configs["csv"] | {"labels": root / "list.xlsx", "root": root / "images"},
        "zip": {"kind": "folders", "root": root / "a.zip"},
        "tar.gz": {"kind": "folders", "root": root / "a.tgz"},
        "DICOM": {"kind": "folders", "root": root / "scans"},
    }


def write_masks(root, image_count):
    """Write hard links to one image, its label map and its per-structure masks."""
    rng = np.random.default_rng(0)
    image, label_map = render_radiograph(1024, [], "PA", rng, rng)
    pixels_by_directory = {"images": image, "maps/masks": label_map}
    for name, value in STRUCTURES.items():
        pixels_by_directory[f"masks/{name}"] = np.uint8(label_map == value)
    for directory, pixels in pixels_by_directory.items():
        (root / directory).mkdir(parents=True)
        first_path = root / directory / "0.png"
        cv2.imwrite(str(first_path), pixels)
        for index in range(1, image_count):
            os.link(first_path, first_path.with_stem(str(index)))
    (root / "maps/images").symlink_to(root / "images")
    return {
        "masks, one file per structure": {"kind": "masks", "root": root},
        "masks, label maps": {"kind": "masks", "root": root / "maps"},
    }


def measure_readers(write_dataset, image_count):
    with tempfile.TemporaryDirectory() as directory:
        configs = write_dataset(Path(directory), image_count)
        paths = list(map(str, Path(directory).glob("images/**/*.png")))
        decoding_seconds = measure_decoding_seconds(decode_with_opencv, paths)
        for name, config in configs.items():
            reader = READERS[config.pop("kind")](image_size=IMAGE_SIZE, **config)
            with (
                tempfile.TemporaryDirectory() as cache_directory,
                patch.dict(os.environ, SHOTSWEEP_CACHE=cache_directory),
            ):
                cold_seconds = measure_seconds(prepare_dataset, reader)
                warm_seconds = measure_seconds(prepare_dataset, reader)
            print(
                f"| {name} | {image_count:,} | {decoding_seconds:.1f} | {cold_seconds:.1f} | "
                f"{warm_seconds:.1f} |",
                flush=True,
            )


def run_benchmark(small_count=3_000, large_count=100_000):
    print("| reader | images | decoding only, s | cold cache, s | warm cache, s |")
    print("| --- " * 5 + "|")
    for write_dataset, image_counts in (
        (write_classes, (small_count, large_count)),
        (write_container_formats, (small_count, large_count // 5)),
        (write_masks, (small_count // 30, large_count // 100)),
    ):
        for image_count in image_counts:
            measure_readers(write_dataset, image_count)


if __name__ == "__main__":
    run_benchmark(*map(int, sys.argv[1:]))
