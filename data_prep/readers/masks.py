"""Images with masks, for segmentation and registration."""

import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from pydantic import Field

from data_prep.cache import load_memmap
from data_prep.config import PositiveInt
from data_prep.errors import InputError, format_item_list, prefix_errors
from data_prep.io.image_discovery import get_image_stem, locate_images, walk_files, walk_images
from data_prep.io.tables import deduplicate_image_rows, read_table
from data_prep.metadata.manifest import MASK_COLUMN, Manifest
from data_prep.metadata.patient_ids import (
    PATIENT_COLUMN_ALIASES,
    add_dicom_patient_ids,
    parse_patient_ids,
)
from data_prep.preprocessing.mask_store import MAX_STRUCTURE_COUNT, prepare_mask_store
from data_prep.progress import ProgressCallback
from data_prep.readers.base import READERS, DirectoryReader, ImageSize

PATIENT_TABLE = "patients.csv"


class _StructureMasks(NamedTuple):
    name: str
    paths: list[str]
    """The mask file of each image."""
    pixel_value: int | None
    """The value of the structure in a label map. None selects all nonzero pixels."""


@READERS.register("masks")
class Masks(DirectoryReader):
    setup_hint_template = (
        "Copy the images into {root}/images. Under the same file names, copy label maps into "
        "{root}/masks, or the binary masks of each structure into {root}/masks/STRUCTURE."
    )

    image_size: ImageSize = 128
    structures: dict[str, PositiveInt] = Field(default={})
    """The pixel value of each structure in the label maps, such as
    `{nucleus: 255, cytoplasm: 128}`. Default: all nonzero values."""
    patient_table: Path | None = None
    """A table with the columns `image` and `patient`. Default: `patients.csv` in `root`; otherwise
    the DICOM PatientID."""

    def read_manifest(self, on_progress: ProgressCallback) -> Manifest:
        image_directory = self.directory / "images"
        image_paths = self._list_images(image_directory)
        image_names = [os.path.relpath(path, image_directory) for path in image_paths]
        table = pd.concat(
            pd.DataFrame(
                {
                    "path": image_paths,
                    "label": structure.name,
                    MASK_COLUMN: [(path, structure.pixel_value) for path in structure.paths],
                }
            )
            for structure in self._locate_structures(image_names, on_progress)
        ).reset_index(drop=True)
        if not (table_path := self.patient_table or self.find_default_patient_table()):
            return add_dicom_patient_ids(Manifest(table))
        patient_ids = _read_patient_table(table_path.expanduser(), image_directory, image_paths)
        return Manifest(table.assign(patient=table["path"].map(patient_ids)))

    def _list_images(self, directory: Path) -> list[str]:
        if not (paths := list(walk_images(directory))):
            raise InputError(f"{directory} contains no images. {self.setup_hint}")
        return paths

    def _locate_structures(
        self, image_names: list[str], on_progress: ProgressCallback
    ) -> list[_StructureMasks]:
        """Return the masks of each structure, sorted by structure name."""
        directory = self.directory / "masks"
        mask_names = [os.path.relpath(path, directory) for path in self._list_images(directory)]
        image_depth = max(name.count(os.sep) for name in image_names)
        # Masks that are nested more deeply than the images have one directory per structure.
        if any(name.count(os.sep) > image_depth for name in mask_names):
            return [
                _StructureMasks(name, _locate_masks(directory / name, image_names), None)
                for name in sorted({Path(mask_name).parts[0] for mask_name in mask_names})
            ]
        paths = _locate_masks(directory, image_names)
        structures = self.structures or self._detect_structures(paths, on_progress)
        return [_StructureMasks(name, paths, value) for name, value in sorted(structures.items())]

    def _detect_structures(self, paths: list[str], on_progress: ProgressCallback) -> dict[str, int]:
        """Return one structure for each nonzero value of the label maps, named by that value."""
        masks = load_memmap(prepare_mask_store(paths, self.image_size, on_progress))
        values: set[int] = set()
        for path, distinct_values in zip(paths, masks["distinct"].tolist(), strict=True):
            values |= set(distinct_values) - {0}
            if len(values) > MAX_STRUCTURE_COUNT:
                raise InputError(
                    f"the label maps up to {path} have more than {MAX_STRUCTURE_COUNT} distinct "
                    "values. Save them without interpolation, or list the values to use in "
                    "`structures`."
                )
        return {str(value): value for value in values}

    def find_default_patient_table(self) -> Path | None:
        """Return the table to use if `patient_table` is not set. Subclasses can return None."""
        directory = self.directory
        for path in map(Path, walk_files(directory)):
            if path.parent == directory and path.name.casefold() == PATIENT_TABLE:
                return path
        return None


def _locate_masks(directory: Path, image_names: list[str]) -> list[str]:
    mask_names = image_names
    if suffix := _detect_stem_suffix(image_names, list(walk_images(directory))):
        mask_names = [
            os.path.join(os.path.dirname(name), get_image_stem(name) + suffix)
            for name in image_names
        ]
    with prefix_errors("masks"):
        return locate_images(
            directory, mask_names, "Add an empty mask for each image that lacks the structure."
        )


def _detect_stem_suffix(image_names: list[str], mask_names: list[str]) -> str:
    """Return the suffix that masks add to image stems: `_mask` for `a.png` and `a_mask.png`."""
    image_stems = set(map(get_image_stem, image_names))
    mask_stems = set(map(get_image_stem, mask_names))
    common_suffix = os.path.commonprefix([stem[::-1] for stem in mask_stems])[::-1]  # noqa: RUF071
    candidates = [
        common_suffix[index:]
        for index, character in enumerate(common_suffix)
        if not character.isdigit()
    ]
    for suffix in ("", *candidates):
        if any(stem + suffix in mask_stems for stem in image_stems):
            return suffix
    return ""


def _read_patient_table(
    path: Path, image_directory: Path, image_paths: list[str]
) -> dict[str, str]:
    """Return the patient id of each image path."""
    table = read_table(path, {"image": ["image"], "patient": PATIENT_COLUMN_ALIASES})
    table["image"] = locate_images(image_directory, table["image"], f"Correct the names in {path}.")
    table["patient"] = parse_patient_ids(path, table["patient"])
    table = deduplicate_image_rows(path, table, ["patient"])
    if unlisted_paths := sorted(set(image_paths) - set(table["image"])):
        raise InputError(
            f"{path} has no patient id for these images:{format_item_list(unlisted_paths)}\n"
            "Add a row for each one."
        )
    return dict(zip(table["image"], table["patient"], strict=True))
