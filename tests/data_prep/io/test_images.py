import io
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import ExifTags, Image
from pydicom import pixels

from data_prep.datasets.dataset import prepare_dataset
from data_prep.errors import InputError
from data_prep.io.images import decode_image
from data_prep.readers.folders import ClassDirectories
from tests.builders import encode_dicom

IMAGE = np.random.default_rng(0).integers(0, 256, (20, 30), dtype=np.uint8)
IMAGE[0, :2] = [0, 255]
IMAGE_UINT16 = IMAGE.astype(np.uint16)
PYDICOM_SAMPLE_DIRECTORY = Path(pydicom.__file__).parent / "data/test_files"


def encode_image(image, image_format, **options):
    if not isinstance(image, Image.Image):
        image = Image.fromarray(image)
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_rotated_png():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90 degrees clockwise for display.
    return encode_image(np.rot90(IMAGE).copy(), "png", exif=exif)


ENCODED_IMAGES = {
    "png": encode_image(IMAGE, "png"),
    "rgba": encode_image(Image.fromarray(IMAGE).convert("RGBA"), "png"),
    "palette": encode_image(Image.fromarray(IMAGE).convert("P"), "png"),
    "exif rotation": encode_rotated_png(),
    "16-bit png": encode_image(IMAGE_UINT16 * 257, "png"),
    "12-bit tiff": encode_image(np.rint(IMAGE * (4095 / 255)).astype(np.uint16), "tiff"),
    "dicom": encode_dicom(IMAGE),
    "monochrome1": encode_dicom(255 - IMAGE, "MONOCHROME1"),
    "rle dicom": encode_dicom(IMAGE, compress=True),
    "rescale and window": encode_dicom(
        IMAGE_UINT16 * 2 + 100,
        RescaleSlope=2,
        RescaleIntercept=-1200,
        WindowCenter=-489.5,
        WindowWidth=1021,
    ),
}


@pytest.mark.parametrize("content", ENCODED_IMAGES.values(), ids=ENCODED_IMAGES)
@pytest.mark.parametrize("colour", [False, True])
def test_decode_image_returns_same_pixels_for_each_encoding(content, colour):
    expected = np.stack([IMAGE] * 3, -1) if colour else IMAGE
    np.testing.assert_array_equal(decode_image(io.BytesIO(content), colour=colour), expected)


@pytest.mark.parametrize(
    "filename",
    [
        *(f"MR_small{variant}.dcm" for variant in ("", "_bigendian", "_implicit", "_RLE")),
        *("MR_small_jp2klossless.dcm", "MR_small_jpeg_ls_lossless.dcm", "CT_small.dcm"),
        *("SC_rgb_jpeg_dcmtk.dcm", "SC_rgb_rle.dcm", "examples_palette.dcm"),
    ],
)
def test_decode_image_matches_pydicom_up_to_affine_intensity_scaling(filename):
    path = PYDICOM_SAMPLE_DIRECTORY / filename
    dicom = pydicom.dcmread(path)
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        expected = pixels.apply_color_lut(dicom.pixel_array, dicom)
    else:
        expected = pixels.apply_voi_lut(pixels.apply_modality_lut(dicom.pixel_array, dicom), dicom)
    with path.open("rb") as file:
        actual = decode_image(file, colour=expected.ndim == 3)
    slope, intercept = np.polyfit(expected.ravel().astype(float), actual.ravel(), 1)
    assert slope > 0
    assert abs(slope * expected.astype(float) + intercept - actual).max() < 0.7
    assert np.ptp(actual) > 100


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        *((suffix, encode_image(IMAGE, suffix)) for suffix in ("png", "jpeg", "tiff", "bmp")),
        ("dcm", ENCODED_IMAGES["dicom"]),
        ("dcm", ENCODED_IMAGES["rle dicom"]),
    ],
    ids=["png", "jpeg", "tiff", "bmp", "dicom", "rle dicom"],
)
def test_prepare_dataset_reports_path_of_truncated_image(tmp_path, suffix, content):
    (tmp_path / "a").mkdir()
    (tmp_path / f"a/truncated.{suffix}").write_bytes(content[:-150])
    with pytest.raises(InputError, match=f"cannot be read:\n.*truncated.{suffix}"):
        prepare_dataset(ClassDirectories(root=tmp_path))
