"""Displacement fields of shape (..., size, size, 2), with x and y as fractions of the image size.

The warped image at p is the moving image at p + field(p).
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

DEMONS_SHRINK_FACTORS = (4, 2, 1)


def warp_images(images: Tensor, field: Tensor) -> Tensor:
    """Warp `images`, of shape (..., channels, size, size), with one field per image."""
    flat_images = images.flatten(0, -4)
    identity = torch.eye(2, 3, dtype=field.dtype, device=field.device)[None]
    grid = functional.affine_grid(identity, [1, *flat_images.shape[1:]], align_corners=False)
    grid = grid + 2 * field.flatten(0, -4)
    return functional.grid_sample(flat_images, grid, "bilinear", "border", False).view(images.shape)


def compute_spatial_gradients(field: Tensor) -> tuple[Tensor, Tensor]:
    """Return the forward differences along x and along y, in pixels per pixel."""
    origin = field[..., :-1, :-1, :]
    size = field.shape[-2]
    return size * (field[..., :-1, 1:, :] - origin), size * (field[..., 1:, :-1, :] - origin)


def compute_folding_fraction(field: Tensor) -> Tensor:
    """Return the fraction of pixels whose Jacobian determinant is not positive."""
    d_dx, d_dy = compute_spatial_gradients(field)
    determinant = (1 + d_dx[..., 0]) * (1 + d_dy[..., 1]) - d_dx[..., 1] * d_dy[..., 0]
    return (determinant <= 0).float().mean((-2, -1))


def compute_demons_field(
    moving: Tensor, fixed: Tensor, iterations: int, smoothing: float
) -> Tensor:
    """Register one pair of (size, size) images with SimpleITK's demons, from coarse to fine."""
    import SimpleITK as itk  # Slow to import.

    itk.ProcessObject.SetGlobalDefaultNumberOfThreads(torch.get_num_threads())
    fixed_image = itk.GetImageFromArray(fixed.float().cpu().numpy())
    moving_image = itk.GetImageFromArray(moving.float().cpu().numpy())
    moving_image = itk.HistogramMatching(moving_image, fixed_image, 256, 7, False)
    registration = itk.FastSymmetricForcesDemonsRegistrationFilter()
    registration.SetNumberOfIterations(iterations)
    registration.SetStandardDeviations(smoothing)
    field = itk.Image(fixed_image.GetSize(), itk.sitkVectorFloat64)
    for factor in DEMONS_SHRINK_FACTORS:
        coarse_fixed = itk.BinShrink(fixed_image, [factor] * 2)
        coarse_moving = itk.BinShrink(moving_image, [factor] * 2)
        initial_field = itk.Resample(field, coarse_fixed, useNearestNeighborExtrapolator=True)
        field = registration.Execute(coarse_fixed, coarse_moving, initial_field)
    return torch.from_numpy(itk.GetArrayFromImage(field).astype(np.float32)).to(fixed) / len(fixed)
