"""The 2D datasets of MedMNIST (Yang et al., Scientific Data 2023), with the official test split."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field

from data_prep.errors import InputError
from data_prep.io.archives import translate_read_errors
from data_prep.metadata.manifest import IS_TEST_COLUMN, Manifest, exclude_rows
from data_prep.progress import ProgressCallback
from data_prep.readers.base import READERS, DirectoryReader

SPLITS = ("train", "val", "test")


@READERS.register("medmnist")
class MedMnist(DirectoryReader):
    setup_hint_template = "Download an .npz file from https://medmnist.com into {root}."

    class_names: tuple[str, ...] = Field(default=())
    """The class names, in order of label index."""

    def read_manifest(self, on_progress: ProgressCallback) -> Manifest:
        path = self.directory
        if path.suffix.casefold() != ".npz":
            raise InputError(f"`root` must be an .npz file, but is {path}.")
        targets_by_split = _read_targets(path)
        targets = np.concatenate(
            [array.reshape(len(array), -1) for array in targets_by_split.values()]
        )
        is_multi_hot = targets.shape[1] != 1
        if is_multi_hot:
            class_count = targets.shape[1]
            # The index `class_count` denotes an image without a finding.
            label_indices = np.where(targets.any(1), targets.argmax(1), class_count)
        else:
            label_indices = targets[:, 0]
            class_count = int(label_indices.max()) + 1
        if self.class_names and len(self.class_names) != class_count:
            raise InputError(
                f"class_names: {len(self.class_names)} names are listed, but {path} has "
                f"{class_count} classes. List one name per class."
            )
        label_names = [*(self.class_names or map(str, range(class_count))), self.normal_class or ""]
        rows = [
            (split, index)
            for split, array in targets_by_split.items()
            for index in range(len(array))
        ]
        table = pd.DataFrame(
            {
                "path": [
                    os.path.join(path, f"{split}_images", f"{index}.npy") for split, index in rows
                ],
                "label": np.array(label_names)[label_indices],
                IS_TEST_COLUMN: [split == "test" for split, _ in rows],
            }
        )
        is_multilabel = pd.Series((targets.sum(1) > 1) & is_multi_hot)
        table, multilabel = exclude_rows(table, is_multilabel, "several findings")
        table, no_finding = exclude_rows(table, table["label"] == "", "no finding")
        return Manifest(table, exclusions=(multilabel, no_finding))


def _read_targets(path: Path) -> dict[str, np.ndarray]:
    """Return the label array of each split: class indices, or multi-hot vectors."""
    required_names = {f"{split}_{content}" for split in SPLITS for content in ("images", "labels")}
    with translate_read_errors(path), np.load(path) as arrays:
        if missing_names := sorted(required_names.difference(arrays)):
            raise InputError(
                f"{path} is not a MedMNIST file. Missing arrays: {', '.join(missing_names)}."
            )
        return {split: arrays[f"{split}_labels"] for split in SPLITS}
