from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image

from data_prep.preprocessing.transforms import ImagePreprocessor

GRAY_PIXELS = np.random.default_rng(0).integers(0, 256, (256, 256), dtype=np.uint8)


def encode_image(image, image_format):
    file = BytesIO()
    image.save(file, image_format)
    file.seek(0)
    return file


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(GRAY_PIXELS),
        Image.fromarray(GRAY_PIXELS).convert("RGBA"),
        Image.fromarray(GRAY_PIXELS).convert("P"),
        Image.fromarray(GRAY_PIXELS.astype(np.uint16) * 257),
    ],
    ids=["grayscale", "RGBA", "palette", "16 bit"],
)
def test_preprocessor_applies_clahe_before_resizing_for_any_pixel_format(image):
    preprocessor = ImagePreprocessor(size=32, colour=False, clahe=True, crop_border=False)
    equalized = cv2.createCLAHE(2.0, (8, 8)).apply(GRAY_PIXELS)
    expected = cv2.resize(equalized, (32, 32), interpolation=cv2.INTER_AREA)
    assert (preprocessor.apply(encode_image(image, "PNG"))[..., 0] == expected).all()


@pytest.mark.parametrize(("height", "width"), [(480, 640), (2848, 4288)])
def test_preprocessor_crops_to_the_fundus_at_any_resolution(height, width):
    pixels = np.full((height, width, 3), 4, np.uint8)
    cv2.circle(pixels, (width // 2, height // 2), height // 3, (200, 90, 30), -1)
    pixels[2, 2] = 255  # Noise in the border.
    preprocessor = ImagePreprocessor(size=84, colour=True, clahe=False, crop_border=True)
    preprocessed = preprocessor.apply(encode_image(Image.fromarray(pixels), "BMP"))
    assert (preprocessed[..., 0] > 100).mean() == pytest.approx(np.pi / 4, abs=0.02)
    assert preprocessed[42, 42].tolist() == [200, 90, 30]
