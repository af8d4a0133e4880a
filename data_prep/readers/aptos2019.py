"""APTOS 2019 Blindness Detection, in Kaggle's layout."""

import pandas as pd

from data_prep.errors import InputError
from data_prep.io.image_discovery import get_image_stem, locate_images
from data_prep.io.tables import deduplicate_image_rows, read_table
from data_prep.metadata.manifest import Manifest
from data_prep.progress import ProgressCallback
from data_prep.readers.base import READERS, DirectoryReader

GRADES = ("No DR", "Mild", "Moderate", "Severe", "Proliferative")
FELLOW_EYE_CAVEAT = (
    "APTOS has no patient ids. Duplicates of an image count as one patient, but a patient's "
    "fellow eye can leak from the training or support set into the query set."
)


@READERS.register("aptos2019")
class Aptos2019(DirectoryReader):
    setup_hint_template = (
        "Download the dataset from https://www.kaggle.com/c/aptos2019-blindness-detection "
        "and copy the zip archive, or its train.csv and train_images, into {root}."
    )

    crop_border: bool = True

    def read_manifest(self, on_progress: ProgressCallback) -> Manifest:
        label_path = self.find_label_file("train.csv")
        table = read_table(label_path, {"image": ["id_code"], "diagnosis": ["diagnosis"]})
        codes = table["diagnosis"].str.replace(r"[.,]0+$|^0+(?=\d)", "", regex=True)
        table["grade"] = codes.map({str(code): name for code, name in enumerate(GRADES)})
        if (is_invalid := table["grade"].isna()).any():
            raise InputError(
                f"{label_path}, line {is_invalid.idxmax()}: the diagnosis "
                f"{table['diagnosis'][is_invalid].iloc[0]!r} is not a grade from 0 to 4."
            )
        table["image"] = table["image"].map(get_image_stem)
        table = deduplicate_image_rows(label_path, table, ["grade"]).sort_values("image")
        image_paths = locate_images(self.directory, table["image"], self.setup_hint)
        return Manifest(
            pd.DataFrame({"path": image_paths, "label": table["grade"].to_numpy()}),
            grades=GRADES,
            caveats=(FELLOW_EYE_CAVEAT,),
        )
