"""A dataset with one directory per class."""

import os

import pandas as pd

from data_prep.config import PositiveInt
from data_prep.errors import InputError, format_item_list
from data_prep.io.image_discovery import walk_images
from data_prep.metadata.manifest import Manifest
from data_prep.metadata.patient_ids import add_dicom_patient_ids
from data_prep.progress import ProgressCallback
from data_prep.readers.base import READERS, DirectoryReader


@READERS.register("folders")
class ClassDirectories(DirectoryReader):
    setup_hint_template = "Copy one directory of images per class into {root}."

    depth: PositiveInt = 1
    """The number of directory levels that form a class name."""

    def read_manifest(self, on_progress: ProgressCallback) -> Manifest:
        root = self.directory
        paths = list(walk_images(root))
        if not paths:
            raise InputError(f"{root} contains no images. {self.setup_hint}")
        parent_parts = [os.path.relpath(path, root).split(os.sep)[:-1] for path in paths]
        if root.is_file():
            parent_parts = _strip_wrapper_directories(parent_parts)
        unclassified_paths = [
            path for path, parts in zip(paths, parent_parts, strict=True) if len(parts) < self.depth
        ]
        if unclassified_paths:
            raise InputError(
                f"these images are not in a class directory (`depth` is {self.depth}):"
                f"{format_item_list(unclassified_paths)}\n{self.setup_hint}"
            )
        labels = ["/".join(parts[: self.depth]) for parts in parent_parts]
        table = pd.DataFrame({"path": paths, "label": labels})
        subdirectories = pd.Series(
            [parts[self.depth] if len(parts) > self.depth else None for parts in parent_parts]
        )
        # Treating subdirectories as patients can reduce the usable data, but ignoring them can
        # cause data leakage.
        if subdirectories.groupby(table["label"]).nunique().max() > 1:
            table["patient"] = subdirectories.fillna(table["path"])
        return add_dicom_patient_ids(Manifest(table))


def _strip_wrapper_directories(parent_parts: list[list[str]]) -> list[list[str]]:
    """Remove the leading directories that all members of an archive share, leaving one level."""
    while all(len(parts) > 1 and parts[0] == parent_parts[0][0] for parts in parent_parts):
        parent_parts = [parts[1:] for parts in parent_parts]
    return parent_parts
