import shutil

import pandas as pd
import pytest

from data_prep.datasets.dataset import prepare_dataset
from data_prep.episodes.smote import count_smote_samples
from data_prep.errors import InputError
from data_prep.progress import ignore_progress
from data_prep.readers.chestxray14 import NOVEL_CLASSES, ChestXray14, read_labels
from data_prep.readers.phantom import Phantom
from tests.builders import find_reference_file

VALID_CSV = """\
Image Index,Finding Labels,Patient ID,Patient Age,Patient Gender,View Position
a.png,Hernia,1,58,M,PA
b.png,Pleural_Thickening,1,59,M,AP
c.png,Mass|Nodule,2,40,F,PA
d.png,No Finding,3,30,F,PA
e.png,Edema,4,414,F,AP
f.png,Edema,5,20,F,LL
"""
# The image count and SMOTE sample count of each base class, from Table 1 of the chest X-ray paper.
TABLE_1_COUNTS = {
    "Cardiomegaly": (1093, 8454),
    "Nodule": (2705, 6842),
    "Emphysema": (892, 8655),
    "Effusion": (3955, 5592),
    "Atelectasis": (4215, 5332),
    "Mass": (2139, 7408),
    "Pneumothorax": (2194, 7353),
    "Pleural_Thickening": (1126, 8421),
    "Fibrosis": (727, 8820),
    "Consolidation": (1310, 8237),
    "Infiltration": (9547, 0),
}


def read_labels_from_text(directory, text):
    (directory / "labels.csv").write_bytes(text.encode())
    return read_labels(directory / "labels.csv")


@pytest.mark.parametrize(
    "reformat",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        str.lower,
        lambda text: text.replace("PA", "P.A.").replace("AP", "\uff21\uff30"),
        lambda text: "Export of labels\n\n" + text.replace("\n", "\n,,,,,\n\n"),
        lambda text: text.replace("Position", "Position,").replace(",1,58,", ",00000001,058Y,"),
        lambda text: text.replace("Gender", "Sex").replace(",1,59,", ",1.0,59,"),
        lambda text: text.replace("Pleural_", "Pleural ") + "a.png,Hernia,1,58,M,PA\n",
        lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    ],
)
def test_read_labels_returns_same_manifest_for_formatting_variants(tmp_path, reformat):
    manifest = read_labels_from_text(tmp_path, reformat(VALID_CSV))
    assert manifest.table[["image", "label", "patient", "view", "sex"]].to_numpy().tolist() == [
        ["a.png", "Hernia", "1", "PA", "M"],
        ["b.png", "Pleural_Thickening", "1", "AP", "M"],
        ["e.png", "Edema", "4", "AP", "F"],
    ]
    assert manifest.table["age"].tolist() == [58, 59, pd.NA]
    assert [exclusion.images for exclusion in manifest.exclusions] == [1, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            VALID_CSV.replace("Hernia", "Hernea"),
            "line 2: unknown finding 'Hernea'. Did you mean 'Hernia'",
        ),
        (VALID_CSV + "a.png,Hernia,9,58,M,PA\n", "lines 2 and 8: a is listed twice.*patient"),
        (VALID_CSV.replace("Hernia,1", "Hernia,"), "line 2: 'Patient ID' is empty"),
        (VALID_CSV.replace("Mass|", "Mass,"), "line 4: the row has 7 fields, but the header has 6"),
        (VALID_CSV.replace("Patient ID", "Who"), "no header line with the columns"),
        (VALID_CSV.splitlines()[0], "no rows"),
        (VALID_CSV.replace("M,PA", "M,PAA"), "line 2: unknown view 'PAA'"),
    ],
)
def test_read_labels_reports_cause_when_file_is_invalid(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_labels_from_text(tmp_path, text)


def test_dataset_id_is_equal_for_nih_and_kaggle_layouts(tmp_path):
    Phantom(image_size=32, patients=20).write_dataset(tmp_path / "nih", ignore_progress)
    kaggle_root = shutil.copytree(tmp_path / "nih", tmp_path / "kaggle")
    (kaggle_root / "Data_Entry_2017_v2020.csv").rename(kaggle_root / "Data_Entry_2017.csv")
    for index, image_path in enumerate(sorted((kaggle_root / "images").iterdir())):
        directory = kaggle_root / f"images_00{index % 3}/images"
        directory.mkdir(parents=True, exist_ok=True)
        image_path.rename(directory / image_path.name)
    dataset = prepare_dataset(ChestXray14(root=tmp_path / "nih"))
    assert prepare_dataset(ChestXray14(root=kaggle_root)).id == dataset.id
    assert dataset.anonymized_csv.splitlines()[0] == "row,class,patient,view,sex,age,original"


def test_read_labels_reproduces_table_1_from_official_label_file():
    path = find_reference_file("data/chestxray14-labels/Data_Entry_2017_v2020.csv.gz")
    table = read_labels(path).table
    is_novel = table["label"].isin(NOVEL_CLASSES)
    image_counts = table["label"].value_counts()
    smote_counts = count_smote_samples(table["label"][~is_novel].to_numpy(str))
    counts = {name: (image_counts[name], smote_counts[name]) for name in smote_counts}
    assert counts == TABLE_1_COUNTS
    assert image_counts[list(NOVEL_CLASSES)].tolist() == [628, 110, 322]
    novel_patients = set(table["patient"][is_novel])
    assert len(novel_patients) == 739
    assert len(novel_patients & set(table["patient"][~is_novel])) == 554
