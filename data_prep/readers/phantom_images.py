"""Renders synthetic chest radiographs. They test the pipeline and have no clinical validity."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

STRUCTURES = {"right_lung": 1, "left_lung": 2, "heart": 3}


@dataclass(frozen=True)
class Finding:
    """A pattern in one lung zone. Novel classes recombine the attributes of base classes."""

    pattern: str
    center_y: float
    """From -1 at the top of the image to 1 at the bottom."""
    brightness: float


FINDINGS = {
    "Atelectasis": Finding("bands", 0.35, 1),
    "Cardiomegaly": Finding("patch", 0.35, 1),
    "Consolidation": Finding("patch", 0.0, 1),
    "Effusion": Finding("streaks", 0.35, 1),
    "Emphysema": Finding("patch", 0.0, -1),
    "Fibrosis": Finding("streaks", -0.35, 1),
    "Infiltration": Finding("spots", 0.0, 1),
    "Mass": Finding("ring", -0.35, 1),
    "Nodule": Finding("spots", -0.35, 1),
    "Pleural_Thickening": Finding("bands", -0.35, 1),
    "Pneumothorax": Finding("ring", 0.0, -1),
    "Edema": Finding("streaks", 0.0, 1),
    "Hernia": Finding("ring", 0.35, 1),
    "Pneumonia": Finding("patch", -0.35, 1),
}


def render_radiograph(
    image_size: int,
    findings: list[str],
    view: str,
    anatomy_rng: np.random.Generator,
    exposure_rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return an image and its label map of `STRUCTURES`, both uint8 (image_size, image_size).

    Args:
        findings: Keys of `FINDINGS`.
        anatomy_rng: Has the same initial state for all images of a patient.
        exposure_rng: Draws the position, intensity and noise of this image.
    """
    axis = np.linspace(-1, 1, image_size, dtype=np.float32)
    zoom = anatomy_rng.uniform(0.92, 1.08) * (0.95 if view == "AP" else 1.0)
    shift_x, shift_y = exposure_rng.normal(0, 0.03, 2).tolist()
    x = axis[None, :] * zoom + shift_x
    y = axis[:, None] * zoom + shift_y
    lung_radius, rib_phase, heart_radius = anatomy_rng.uniform(
        (0.26, 0, 0.18), (0.34, 6.3, 0.26)
    ).tolist()

    lung_x = abs(x) - 0.42
    lungs = _render_ellipse(lung_x, y, lung_radius, 0.68)
    image = 0.1 + 0.55 * _render_ellipse(x, y, 0.92, 1.3) - 0.35 * lungs
    image += 0.04 * lungs * np.sin(22 * (y - 0.35 * x**2) + rib_phase)
    heart = _render_ellipse(x - 0.08, y - 0.3, heart_radius, 0.26)
    image += 0.2 * heart
    for name in findings:
        finding = FINDINGS[name]
        finding_y = y - finding.center_y - exposure_rng.normal(0, 0.03)
        amplitude = finding.brightness * exposure_rng.uniform(0.14, 0.3)
        image += amplitude * _render_pattern(finding.pattern, lung_x, finding_y)

    gradient_x, gradient_y = exposure_rng.normal(0, 0.1, 2).tolist()
    image = image * exposure_rng.uniform(0.75, 1.2) + gradient_x * x + gradient_y * y
    image += 0.015 * exposure_rng.standard_normal((image_size, image_size), dtype=np.float32)
    label_map = np.where(heart > 0.5, STRUCTURES["heart"], (lungs > 0.5) * (1 + (x > 0)))
    return np.clip(image * 255, 0, 255).astype(np.uint8), label_map.astype(np.uint8)


def build_finding_attributes() -> pd.DataFrame:
    """Return the one-hot encoded fields of each finding, indexed by class name."""
    fields = pd.DataFrame(map(vars, FINDINGS.values()), index=list(FINDINGS))
    return pd.get_dummies(fields.astype(str), dtype=float)


def _render_ellipse(x: np.ndarray, y: np.ndarray, radius_x: float, radius_y: float) -> np.ndarray:
    """Return 1 inside the ellipse and 0 outside, with a linear ramp at the edge."""
    return np.asarray(np.clip(5 * (1 - np.hypot(x / radius_x, y / radius_y)) + 0.5, 0, 1))


def _render_pattern(name: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    zone = _render_ellipse(x, y, 0.24, 0.22)
    textures = {
        "patch": lambda: 1,
        "ring": lambda: 1 - _render_ellipse(x, y, 0.13, 0.12),
        "bands": lambda: np.cos(14 * y) ** 2,
        "streaks": lambda: np.cos(14 * x) ** 2,
        "spots": lambda: 1.5 * (np.cos(14 * x) * np.cos(14 * y)) ** 2,
    }
    return np.asarray(zone * textures[name]())
