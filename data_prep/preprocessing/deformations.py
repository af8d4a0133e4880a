"""Smooth random deformations.

A displacement field has the shape (image_size, image_size, 2) and contains x and y as fractions of
the image size. The deformed image at p equals the original at p + field(p).
"""

import cv2
import numpy as np

CONTROL_GRID_SIZE = 4
DISPLACEMENT_STD = 0.03


def sample_deformation_field(image_size: int, rng: np.random.Generator) -> np.ndarray:
    grid_shape = (CONTROL_GRID_SIZE, CONTROL_GRID_SIZE, 2)
    control_grid = rng.normal(0, DISPLACEMENT_STD, grid_shape).astype(np.float32)
    field = cv2.resize(control_grid, (image_size, image_size), interpolation=cv2.INTER_CUBIC)
    return np.asarray(field)


def deform_image(image: np.ndarray, field: np.ndarray, *, is_mask: bool = False) -> np.ndarray:
    identity = np.indices(image.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
    coordinates = identity + len(field) * field
    interpolation = cv2.INTER_NEAREST if is_mask else cv2.INTER_LINEAR
    return np.asarray(
        cv2.remap(image, coordinates, None, interpolation, borderMode=cv2.BORDER_REPLICATE)
    )
