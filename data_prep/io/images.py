"""Decodes image files to uint8 arrays, applying their EXIF orientation."""

from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageOps

from data_prep.io.dicom import is_dicom, read_dicom, render_dicom

MAX_PIXEL_COUNT = 150_000_000
BIT_DEPTHS = (1, 8, 10, 12, 14, 16, 32)

# `check_pixel_count` replaces Pillow's check, which warns at one size and raises at another.
Image.MAX_IMAGE_PIXELS = None


def decode_image(file: IO[bytes], *, colour: bool) -> np.ndarray:
    """Return an array of shape (height, width, 3) if `colour` is true, else (height, width)."""
    image = _load_image(file)
    if isinstance(image, np.ndarray):
        return np.asarray(cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)) if colour else image
    mode = "RGB" if colour else "L"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXEL_COUNT:
        raise ValueError(
            f"the image has {width:,} x {height:,} pixels; "
            f"the limit is {MAX_PIXEL_COUNT // 1_000_000} million"
        )


def _load_image(file: IO[bytes]) -> Image.Image | np.ndarray:
    if is_dicom(file):
        dicom = read_dicom(file)
        check_pixel_count(dicom.get("Columns") or 0, dicom.get("Rows") or 0)
        image = _convert_to_8_bit(render_dicom(dicom))
        is_inverted = dicom.PhotometricInterpretation == "MONOCHROME1"
        return ImageOps.invert(image) if is_inverted else image
    is_npy = file.read(6) == b"\x93NUMPY"
    file.seek(0)
    if is_npy:
        return _convert_to_8_bit(np.load(file))
    # Pillow rejects a truncated JPEG, whereas OpenCV returns a partial image.
    image = Image.open(file)
    check_pixel_count(*image.size)
    if image.format == "PNG" and image.mode == "L":
        return _decode_grayscale_png(file)
    if image.format == "TIFF":
        _reject_tiff_stack(image)
    ImageOps.exif_transpose(image, in_place=True)
    return _convert_to_8_bit(np.asarray(image)) if image.mode.startswith(("I", "F")) else image


def _decode_grayscale_png(file: IO[bytes]) -> np.ndarray:
    """Decode the most common radiograph format with OpenCV, which is faster than Pillow."""
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_GRAYSCALE)
    if pixels is None:
        raise ValueError("the PNG data are corrupt or truncated")
    return np.asarray(pixels)


def _convert_to_8_bit(values: np.ndarray) -> Image.Image:
    """Scale by the smallest bit depth that contains the values; Pillow would clip them.

    The dtype does not give the bit depth, because scanners store 10 or 12 bits in 16.
    """
    if values.ndim != 2 and values.shape[2:] != (3,):
        raise ValueError(
            f"the array has shape {values.shape}; expected (height, width) or (height, width, 3)"
        )
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    values = values.astype(np.float32)
    if not np.isfinite(values).all():
        raise ValueError("the image contains NaN or infinite values")
    values -= min(values.min(), 0)
    max_value = values.max()
    white_levels = (2**bit_depth - 1 for bit_depth in BIT_DEPTHS)
    white_level = next((level for level in white_levels if max_value <= level), max_value)
    return Image.fromarray(np.rint(values * (255 / white_level)).astype(np.uint8))


def _reject_tiff_stack(image: Image.Image) -> None:
    """Reject a second frame of equal size, which is a slice. Other sizes are thumbnails."""
    first_frame_size = image.size
    frame_count = getattr(image, "n_frames", 1)
    if frame_count > 1:
        image.seek(1)
        if image.size == first_frame_size:
            raise ValueError(f"the file has {frame_count} frames; expected one")
        image.seek(0)
