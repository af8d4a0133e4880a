"""Decodes masks, and stores each as the last channel of its image. Each file is decoded once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from data_prep.cache import ChunkedArray, load_memmap
from data_prep.errors import InputError, format_item_list
from data_prep.hashing import compute_digest
from data_prep.io.images import check_pixel_count, decode_image
from data_prep.metadata.manifest import MASK_COLUMN
from data_prep.preprocessing.image_store import (
    CHUNK_LENGTH,
    IncompleteStoreError,
    InvalidImageError,
    fill_store,
    prepare_store,
)
from data_prep.preprocessing.transforms import ImagePreprocessor
from data_prep.progress import ProgressCallback

REVISION = 2
MAX_STRUCTURE_COUNT = 50


@dataclass(frozen=True)
class _ImageTransform:
    """Produces a record of the preprocessed image (`small`) and its original `size`."""

    preprocessor: ImagePreprocessor

    def apply(self, file: IO[bytes]) -> np.ndarray:
        pixels = decode_image(file, colour=self.preprocessor.colour)
        return _build_record(
            small=self.preprocessor.transform_pixels(pixels), size=np.array(pixels.shape[1::-1])
        )


@dataclass(frozen=True)
class _MaskTransform:
    image_size: int
    revision: int = REVISION

    def apply(self, file: IO[bytes]) -> np.ndarray:
        image = Image.open(file)
        check_pixel_count(*image.size)
        if image.format == "JPEG":
            raise ValueError("JPEG compression alters mask values; save the mask as PNG")
        ImageOps.exif_transpose(image, in_place=True)
        pixels = np.atleast_3d(np.asarray(image))
        rows = _compute_nearest_indices(pixels.shape[0], self.image_size)
        columns = _compute_nearest_indices(pixels.shape[1], self.image_size)
        flat = pixels.reshape(-1, pixels.shape[2])
        # The first pixels of all runs include every distinct value, and a mask has few runs.
        run_starts = np.flatnonzero(flat[1:] != flat[:-1]) // flat.shape[1] + 1
        indices = np.r_[(rows[:, None] * image.width + columns).ravel(), 0, run_starts]
        values = _convert_to_mask_values(flat[indices], has_alpha=image.mode.endswith("A"))
        return _build_record(
            small=values[: self.image_size**2].reshape(self.image_size, self.image_size),
            size=np.array(image.size),
            distinct=np.resize(pd.unique(values), MAX_STRUCTURE_COUNT + 2),
        )


def prepare_mask_store(paths: Sequence[str], image_size: int, on_progress: ProgressCallback) -> str:
    """Return the cache key of a store with one record per mask file.

    The fields are `small` (the resized mask), `size` (the original width and height) and
    `distinct` (the first `MAX_STRUCTURE_COUNT + 2` distinct values, repeated if there are fewer).
    """
    return prepare_store(paths, _MaskTransform(image_size), on_progress)


def prepare_store_with_masks(
    table: pd.DataFrame, preprocessor: ImagePreprocessor, on_progress: ProgressCallback
) -> str:
    """Return the cache key of a store with the image and the binary mask of each row of `table`.

    `MASK_COLUMN` contains a path and the foreground value. None selects all nonzero values.
    """
    mask_paths, foreground_values = zip(*table[MASK_COLUMN], strict=True)
    image_indices, unique_image_paths = pd.factorize(table["path"])
    mask_indices, unique_mask_paths = pd.factorize(pd.Series(mask_paths))
    image_key = prepare_store(list(unique_image_paths), _ImageTransform(preprocessor), on_progress)
    mask_key = prepare_mask_store(list(unique_mask_paths), preprocessor.size, on_progress)
    images = load_memmap(image_key)
    masks = load_memmap(mask_key)

    def stack_image_and_mask(row: int) -> np.ndarray:
        image = images[image_indices[row]]
        mask = masks[mask_indices[row]]
        value = foreground_values[row]
        if (mask["size"] != image["size"]).any():
            raise InvalidImageError(
                f"{mask_paths[row]}: the mask has {_format_size(mask)} pixels, but its image has "
                f"{_format_size(image)}"
            )
        if value is None and len(set(mask["distinct"])) > 2:
            raise InvalidImageError(
                f"{mask_paths[row]}: the mask of one structure must have at most two values"
            )
        foreground = mask["small"] != 0 if value is None else mask["small"] == value
        return np.dstack([image["small"], foreground * np.uint8(255)])

    digest = compute_digest(
        REVISION, (image_key, mask_key), image_indices, mask_indices, foreground_values
    )
    store = ChunkedArray(f"images/{digest}.npy", len(table), CHUNK_LENGTH)
    try:
        fill_store(store, stack_image_and_mask, on_progress)
    except IncompleteStoreError as error:
        messages = list(dict.fromkeys(error.error_messages))  # A label map serves several rows.
        raise InputError(
            f"{len(messages):,} masks are invalid:{format_item_list(messages)}\n"
            "Replace them, or remove their images from the dataset."
        ) from error
    return store.name


def _convert_to_mask_values(pixels: np.ndarray, *, has_alpha: bool) -> np.ndarray:
    """Convert (count, channels) pixels to palette indices, gray levels, or colors as 0xRRGGBB."""
    values = pixels.astype(np.int32)
    if has_alpha:
        # An annotation layer can encode its foreground in the alpha channel alone.
        is_opaque = values[:, -1:] > 0
        values = values[:, :-1] * is_opaque
        values = values if values.any() or is_opaque.all() else is_opaque.astype(np.int32)
    is_gray = (values == values[:, :1]).all(1)
    colors = values @ 256 ** np.arange(values.shape[1])[::-1]
    return np.where(is_gray, values[:, 0], colors).astype(np.int32)


def _compute_nearest_indices(input_length: int, output_length: int) -> np.ndarray:
    """Return the input indices that nearest-neighbor resizing of one axis selects."""
    indices = np.arange(input_length, dtype=np.int32)[None]
    resized = cv2.resize(indices, (output_length, 1), interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(resized[0])


def _build_record(**arrays: np.ndarray) -> np.ndarray:
    """Return a structured scalar. Its field names are stored in the cache and read by name."""
    fields = [(name, array.dtype, array.shape) for name, array in arrays.items()]
    return np.array(tuple(arrays.values()), fields)


def _format_size(record: np.ndarray) -> str:
    width, height = record["size"]
    return f"{width} x {height}"
