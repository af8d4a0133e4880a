"""Mini-ImageNet, with the split files of Ravi and Larochelle (ICLR 2017)."""

import pandas as pd

from data_prep.io.image_discovery import get_image_stem, locate_images
from data_prep.io.tables import deduplicate_image_rows, read_table
from data_prep.metadata.manifest import Manifest
from data_prep.progress import ProgressCallback
from data_prep.readers.base import READERS, DirectoryReader


@READERS.register("mini_imagenet")
class MiniImageNet(DirectoryReader):
    setup_hint_template = (
        "Copy Mini-ImageNet's train.csv, val.csv and test.csv (the splits of Ravi and Larochelle) "
        "and the directory of the images that they list into {root}."
    )

    def read_manifest(self, on_progress: ProgressCallback) -> Manifest:
        train_table = self._read_split("train.csv")
        validation_table = self._read_split("val.csv")
        test_table = self._read_split("test.csv")
        table = pd.concat([train_table, validation_table, test_table])
        table = deduplicate_image_rows(self.directory, table, ["label"]).sort_values("image")
        image_paths = locate_images(self.directory, table["image"], self.setup_hint)
        return Manifest(
            pd.DataFrame({"path": image_paths, "label": table["label"].to_numpy()}),
            test_classes=tuple(sorted(set(test_table["label"]))),
            validation_classes=tuple(sorted(set(validation_table["label"]))),
            parent_dataset="ImageNet",
        )

    def _read_split(self, filename: str) -> pd.DataFrame:
        columns = {"image": ["filename"], "label": ["label"]}
        table = read_table(self.find_label_file(filename), columns)
        return table.assign(
            image=table["image"].map(get_image_stem), label=table["label"].str.lower()
        )
