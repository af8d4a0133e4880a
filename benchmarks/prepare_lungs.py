"""Converts the COVID-19 Chest X-ray Segmentations dataset to the layout of kind `masks`.

Its masks are cropped, with their offsets in structure.csv. Images that lack one of the four
anatomical structures are excluded. Usage: python benchmarks/prepare_lungs.py CLONE data/lungs
"""

import shutil
import sys
from pathlib import Path

import pandas as pd
from PIL import Image

STRUCTURES = ["Airways", "Cardiomediastinum", "Left Lung", "Right Lung"]


def convert_dataset(source_directory: Path, output_directory: Path) -> None:
    annotations = pd.read_csv(source_directory / "structure.csv")
    annotations = annotations[annotations["Template Name"].isin(STRUCTURES)]
    patient_ids = pd.read_csv(source_directory / "metadata.csv").set_index("filename")["patientid"]
    patient_rows = []
    for file_name, image_annotations in annotations.groupby("Filename"):
        structure_count = image_annotations["Template Name"].nunique()
        if structure_count < len(STRUCTURES) or file_name not in patient_ids:
            continue
        stem = f"{len(patient_rows):03}"
        image_path = source_directory / "images" / file_name
        for structure, regions in image_annotations.groupby("Template Name"):
            mask = Image.new("L", Image.open(image_path).size)
            for region in regions.itertuples():
                crop = Image.open(source_directory / region.Mask).convert("L")
                foreground = crop.point(lambda value: 255 * (value > 0))
                mask.paste(255, (region.Left, region.Top), foreground)
            mask_directory = output_directory / "masks" / structure
            mask_directory.mkdir(parents=True, exist_ok=True)
            mask.save(mask_directory / f"{stem}.png", compress_level=1)
        (output_directory / "images").mkdir(exist_ok=True)
        shutil.copy(image_path, output_directory / "images" / f"{stem}{image_path.suffix}")
        patient_rows.append((stem, patient_ids[file_name]))
    patients = pd.DataFrame(patient_rows, columns=["image", "patient"])
    patients.to_csv(output_directory / "patients.csv", index=False)


if __name__ == "__main__":
    convert_dataset(*map(Path, sys.argv[1:]))
