"""Offline augmentation for `augment_to`: random flips, rotation, zoom and intensity gain."""

from dataclasses import replace

import cv2
import numpy as np
import pandas as pd

from data_prep.cache import ChunkedArray, load_memmap
from data_prep.datasets.dataset import Dataset
from data_prep.hashing import compute_digest
from data_prep.preprocessing.image_store import CHUNK_LENGTH, fill_store
from data_prep.progress import ProgressCallback
from data_prep.seeding import create_rng

MAX_ROTATION_DEGREES = 20
REVISION = 1


def oversample_dataset(
    dataset: Dataset, images_per_class: int, on_progress: ProgressCallback
) -> Dataset:
    """Append augmented images until each class has at least `images_per_class` rows.

    An augmented image has the patient of its original.
    """
    images = load_memmap(dataset.store)
    source_rows = np.concatenate(
        [
            np.resize(
                create_rng("originals", len(class_table)).permutation(class_table.index),
                max(images_per_class - len(class_table), 0),
            )
            for _, class_table in dataset.table.groupby("label")
        ]
    )
    row_count = len(images) + len(source_rows)

    def compute_row(row: int) -> np.ndarray:
        if row < len(images):
            return np.asarray(images[row])
        return _augment_image(images[source_rows[row - len(images)]], create_rng("copy", row))

    store_key = f"images/{compute_digest(REVISION, dataset.id, images_per_class)}.npy"
    fill_store(ChunkedArray(store_key, row_count, CHUNK_LENGTH), compute_row, on_progress)
    augmented_table = dataset.table.loc[source_rows].set_axis(pd.RangeIndex(len(images), row_count))
    return replace(dataset, store=store_key, table=pd.concat([dataset.table, augmented_table]))


def _augment_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    image_size = len(image)
    degrees, zoom, gain = rng.uniform(
        (-MAX_ROTATION_DEGREES, 0.9, 0.9), (MAX_ROTATION_DEGREES, 1.1, 1.1)
    )
    center = (image_size - 1) / 2
    matrix = cv2.getRotationMatrix2D((center, center), degrees, zoom)
    flipped = cv2.flip(image, 1) if rng.random() < 0.5 else image
    # Black corners would identify augmented images, which are more frequent in the rare classes.
    warped = cv2.warpAffine(
        flipped, matrix, (image_size, image_size), borderMode=cv2.BORDER_REPLICATE
    )
    return cv2.convertScaleAbs(warped, alpha=gain).reshape(image.shape)
