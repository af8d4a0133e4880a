"""Reads DICOM files, and renders their pixel data as a DICOM viewer does."""

import warnings
from typing import IO, Any

import numpy as np

PREAMBLE_BYTES = 128

# pydicom's warnings quote tag values, which can identify a patient.
warnings.filterwarnings("ignore", module="pydicom")


def is_dicom(file: IO[bytes]) -> bool:
    """Detect the DICM prefix or, in a file without a preamble, a tag of group 0002 or 0008."""
    leading_bytes = file.read(PREAMBLE_BYTES + 4)
    file.seek(0)
    has_prefix = leading_bytes[PREAMBLE_BYTES:] == b"DICM"
    return has_prefix or leading_bytes[:2] in (b"\x02\x00", b"\x08\x00")


def read_dicom(file: IO[bytes], *, header_only: bool = False) -> Any:
    """Return a `pydicom.Dataset`, with the default transfer syntax if the file declares none."""
    import pydicom  # Deferred because the import is slow.

    dicom = pydicom.dcmread(file, force=True, stop_before_pixels=header_only)
    if "TransferSyntaxUID" not in dicom.file_meta:
        dicom.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return dicom


def render_dicom(dicom: Any) -> np.ndarray:
    """Apply the color palette, or the modality LUT followed by any VOI LUT or window.

    Only a VOI LUT or a window converts the values to uint8.
    """
    from pydicom import pixels  # Deferred because the import is slow.

    if int(dicom.get("NumberOfFrames") or 1) > 1:
        raise ValueError(f"the file has {dicom.NumberOfFrames} frames; expected one")
    if "PixelData" not in dicom and "FloatPixelData" not in dicom:
        raise ValueError("the file has no pixel data, or is truncated")
    values = pixels.pixel_array(dicom)
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, dicom)[..., :3]
    if values.ndim == 3:
        return np.asarray(values)
    values = pixels.apply_modality_lut(values, dicom)
    if voi_luts := dicom.get("VOILUTSequence"):
        display_values = pixels.apply_voi(np.rint(values).astype(np.int64), dicom)
        bit_depth = voi_luts[0].LUTDescriptor[2]
        return _quantize_intensities(display_values / (2**bit_depth - 1))
    if dicom.get("WindowCenter") is None or dicom.get("WindowWidth") is None:
        return np.asarray(values)
    with np.errstate(over="ignore"):
        # Saturating inputs give the output range of the window.
        black_level, white_level = pixels.apply_windowing(np.array([-1e30, 1e30]), dicom)
        display_values = pixels.apply_windowing(values, dicom)
        return _quantize_intensities((display_values - black_level) / (white_level - black_level))


def _quantize_intensities(intensities: np.ndarray) -> np.ndarray:
    return np.rint(255 * intensities).astype(np.uint8)
