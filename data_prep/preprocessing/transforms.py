"""Converts an image file to a square network input: border crop, CLAHE and resize."""

from dataclasses import dataclass
from typing import IO, NamedTuple

import cv2
import numpy as np
from PIL import Image

from data_prep.io.archives import open_file
from data_prep.io.images import decode_image

CLAHE_CLIP_LIMIT = 2.0
CLAHE_TILE_GRID = (8, 8)
MAX_BORDER_INTENSITY = 10
MIN_FOREGROUND_FRACTION = 0.01  # Of a row or column, so that noise in the border is ignored.
THUMBNAIL_SIZE = 384
REVISION = 2


@dataclass(frozen=True)
class ImagePreprocessor:
    """The preprocessing steps of a dataset. Saved models store these field names."""

    size: int
    colour: bool
    clahe: bool
    crop_border: bool

    def __str__(self) -> str:
        steps = {"border cropped": self.crop_border, "CLAHE": self.clahe}
        enabled_steps = [step for step, is_enabled in steps.items() if is_enabled]
        return ", ".join(["RGB" if self.colour else "grayscale", *enabled_steps, f"{self.size} px"])

    def apply(self, file: IO[bytes]) -> np.ndarray:
        """Return uint8 pixels of shape (size, size, channels)."""
        return self.transform_pixels(decode_image(file, colour=self.colour))

    def transform_pixels(self, pixels: np.ndarray) -> np.ndarray:
        if self.crop_border:
            pixels = _crop_black_border(pixels)
        if self.clahe:
            pixels = _apply_clahe(pixels)
        is_downscaling = min(pixels.shape[:2]) >= self.size
        interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
        pixels = cv2.resize(pixels, (self.size, self.size), interpolation=interpolation)
        return pixels.reshape(self.size, self.size, -1)


class PreprocessingExample(NamedTuple):
    thumbnail: np.ndarray
    preprocessed: np.ndarray


def load_preprocessing_example(path: str, preprocessor: ImagePreprocessor) -> PreprocessingExample:
    """Return a thumbnail of the image at `path`, and the network input computed from that image."""
    with open_file(path) as file:
        pixels = decode_image(file, colour=preprocessor.colour)
    preprocessed = preprocessor.transform_pixels(pixels)
    image = Image.fromarray(pixels)
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return PreprocessingExample(np.asarray(image), preprocessed)


def _crop_black_border(pixels: np.ndarray) -> np.ndarray:
    """Crop to the foreground, then pad to a square to preserve the aspect ratio of a fundus."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    foreground = gray > MAX_BORDER_INTENSITY
    rows = np.flatnonzero(foreground.mean(axis=1) > MIN_FOREGROUND_FRACTION)
    columns = np.flatnonzero(foreground.mean(axis=0) > MIN_FOREGROUND_FRACTION)
    if not (rows.size and columns.size):
        return pixels
    pixels = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    height, width = pixels.shape[:2]
    vertical_padding = max(width - height, 0)
    horizontal_padding = max(height - width, 0)
    top = vertical_padding // 2
    left = horizontal_padding // 2
    return cv2.copyMakeBorder(
        pixels, top, vertical_padding - top, left, horizontal_padding - left, cv2.BORDER_CONSTANT
    )


def _apply_clahe(pixels: np.ndarray) -> np.ndarray:
    clahe = cv2.createCLAHE(clipLimit=CLAHE_CLIP_LIMIT, tileGridSize=CLAHE_TILE_GRID)
    if pixels.ndim == 2:
        return clahe.apply(pixels)
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
    lab[..., 0] = clahe.apply(np.ascontiguousarray(lab[..., 0]))
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)
