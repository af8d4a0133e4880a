"""A synthetic dataset in the ChestX-ray14 layout, for the demo and the tests."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from filelock import FileLock
from joblib import cpu_count
from PIL import Image
from pydantic import Field

from data_prep.cache import get_cache_path
from data_prep.config import NonNegativeInt
from data_prep.filesystem import write_atomically
from data_prep.hashing import compute_digest
from data_prep.metadata.manifest import Manifest
from data_prep.preprocessing.deformations import deform_image, sample_deformation_field
from data_prep.progress import ProgressCallback
from data_prep.readers.base import READERS, ImageSize, Reader
from data_prep.readers.chestxray14 import (
    BASE_CLASSES,
    FRONTAL_VIEWS,
    LABEL_FILE,
    NO_FINDING,
    ChestXray14,
)
from data_prep.readers.masks import PATIENT_TABLE, Masks
from data_prep.readers.phantom_images import (
    FINDINGS,
    STRUCTURES,
    build_finding_attributes,
    render_radiograph,
)
from data_prep.seeding import create_rng

REVISION = 1
"""Part of the cache key. Increment it when the generated files change."""


@READERS.register("phantom")
class Phantom(Reader):
    default_smote = "support"

    image_size: ImageSize = 128
    colour: bool = False
    clahe: bool = True
    patients: Annotated[int, Field(ge=14, le=100_000)] = 840
    """The number of patients to generate. Each has one to three images."""
    seed: NonNegativeInt = 0
    """The random seed of the generator."""
    shortcut: Annotated[float, Field(ge=0, le=1)] = 0
    """The fraction of images whose view is determined by their finding."""
    duplicated_patients: Annotated[float, Field(ge=0, le=1)] = 0
    """The fraction of patients whose images are duplicated under a second patient id."""
    masks: bool = False
    """Label the images with lung and heart masks instead of findings, and deform the anatomy."""

    def read_manifest(self, on_progress: ProgressCallback) -> Manifest:
        parameters = (self.patients, self.seed, self.shortcut, self.duplicated_patients, self.masks)
        cache_key = f"phantom/{compute_digest(REVISION, parameters, self.image_size)}"
        directory = get_cache_path(cache_key)
        with FileLock(f"{directory}.lock"):
            if not (directory / LABEL_FILE).exists():
                self.write_dataset(directory, on_progress)
        if self.masks:
            manifest = Masks(root=directory, structures=STRUCTURES).read_manifest(on_progress)
        else:
            reader = ChestXray14(root=directory, normal_class=self.normal_class)
            manifest = replace(
                reader.read_manifest(on_progress), attributes=build_finding_attributes()
            )
        return replace(manifest, is_synthetic=True, label_source="the generator")

    def write_dataset(self, directory: Path, on_progress: ProgressCallback) -> None:
        """Write the images, then the label file, whose existence marks the dataset as complete."""
        (directory / "images").mkdir(parents=True, exist_ok=True)
        if self.masks:
            (directory / "masks").mkdir(exist_ok=True)
        rows = []
        with ThreadPoolExecutor(cpu_count()) as executor:
            rows_per_patient = executor.map(
                partial(self._write_patient, directory), range(1, self.patients + 1)
            )
            for completed_count, patient_rows in enumerate(rows_per_patient, start=1):
                rows += patient_rows
                on_progress("Generating patients", completed_count, self.patients)
        table = pd.DataFrame(rows)
        if self.masks:
            table[["Image Index", "Patient ID"]].to_csv(
                directory / PATIENT_TABLE, header=["image", "patient"], index=False
            )
        with write_atomically(directory / LABEL_FILE) as temporary_path:
            table.to_csv(temporary_path, index=False)

    def _write_patient(self, directory: Path, patient_id: int) -> list[dict[str, Any]]:
        """Write the images of one patient, and return their rows of the label file."""
        rng = create_rng("phantom", self.seed, patient_id)
        primary_finding = list(FINDINGS)[patient_id % len(FINDINGS)]
        sex = rng.choice(["F", "M"])
        age = rng.integers(20, 85)
        # A separate stream, so that `shortcut` and `duplicated_patients` change no other draw.
        bias_rng = create_rng("planted", self.seed, patient_id)
        listed_ids = [patient_id]
        if bias_rng.random() < self.duplicated_patients:
            listed_ids.append(patient_id + self.patients)
        rows = []
        for visit_index in range(rng.integers(1, 4)):
            findings = _sample_findings(visit_index, primary_finding, rng)
            view = str(rng.choice(FRONTAL_VIEWS))
            if findings and bias_rng.random() < self.shortcut:
                view = FRONTAL_VIEWS[list(FINDINGS).index(findings[0]) % 2]
            arrays_by_subdirectory = self._render_visit(patient_id, findings, view, rng)
            for listed_id in listed_ids:
                filename = f"{listed_id:08d}_{visit_index:03d}.png"
                for subdirectory, pixels in arrays_by_subdirectory.items():
                    path = directory / subdirectory / filename
                    Image.fromarray(pixels).save(path, compress_level=1)
                rows.append(
                    {
                        "Image Index": filename,
                        "Finding Labels": "|".join(findings) or NO_FINDING,
                        "Follow-up #": visit_index,
                        "Patient ID": listed_id,
                        "Patient Age": age,
                        "Patient Gender": sex,
                        "View Position": view,
                    }
                )
        return rows

    def _render_visit(
        self, patient_id: int, findings: list[str], view: str, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Return the image and, if `masks` is set, the label map, keyed by subdirectory."""
        anatomy_rng = create_rng("anatomy", self.seed, patient_id)
        image, label_map = render_radiograph(self.image_size, findings, view, anatomy_rng, rng)
        if not self.masks:
            return {"images": image}
        displacement = 1.5 * sample_deformation_field(self.image_size, anatomy_rng)
        return {
            "images": deform_image(image, displacement),
            "masks": deform_image(label_map, displacement, is_mask=True),
        }


def _sample_findings(visit_index: int, primary_finding: str, rng: np.random.Generator) -> list[str]:
    """Vary follow-up findings, so that classes share patients and differ in size like real data."""
    secondary_finding = str(rng.choice(BASE_CLASSES[:4]))
    if visit_index == 0:
        return [primary_finding]
    outcomes = [
        [primary_finding],
        [secondary_finding],
        sorted({primary_finding, secondary_finding}),
        [],
    ]
    return outcomes[rng.choice(4, p=[0.7, 0.2, 0.05, 0.05])]
