import datetime
import gzip
import shutil

import openpyxl
import pytest

from data_prep.datasets.dataset import prepare_dataset
from data_prep.datasets.splits import split_off_test
from data_prep.errors import InputError
from data_prep.progress import ignore_progress
from data_prep.readers.csv_table import LabelTable
from tests.builders import write_noise_image

HEADER = ["image", "label", "patient", "site", "date"]
ROWS = [
    ["a.png", "None", "007", "north", "2019-12-31"],
    ["b.png", "NA", "7", "north", "2020-01-13"],
    ["c.png", "NA", "007", "south", "2020-02-01"],
    ["d.png", "None", "8", "south", "2021-06-30"],
]
DATE_SPLIT = {"column": "date", "test_from": "2020-02-01"}


def format_csv(rows):
    return "".join(f"{','.join(row)}\n" for row in rows)


def format_csv_with_dates(dates):
    return format_csv([HEADER, *([*row[:4], date] for row, date in zip(ROWS, dates, strict=True))])


VALID_CSV = format_csv([HEADER, *ROWS])
CSV_VARIANTS = {
    "byte-order mark and CRLF": "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
    "semicolons": VALID_CSV.replace(",", ";"),
    "tabs": VALID_CSV.replace(",", "\t"),
    "spaces": VALID_CSV.replace(",", " , "),
    "uppercase header": format_csv([[name.upper() for name in HEADER], *ROWS]),
    "title and empty rows": "Export of 2024,,\n\n" + VALID_CSV.replace("\n", "\n,,,,\n"),
    "reversed and duplicate rows": format_csv([HEADER, *ROWS[::-1], ROWS[0]]),
    "names without suffix": VALID_CSV.replace(".png", ""),
    "names with another suffix": VALID_CSV.replace(".png", ".JPG"),
}


@pytest.fixture
def root(tmp_path):
    for seed, row in enumerate(ROWS):
        write_noise_image(tmp_path / "export/scans" / row[0], seed)
    return tmp_path / "export"


def build_dataset(root, content=VALID_CSV, filename="labels.csv", **config):
    """Write `content` to the label table, unless it is None, and prepare the dataset."""
    if content is not None:
        (root / filename).write_bytes(content if isinstance(content, bytes) else content.encode())
    return prepare_dataset(LabelTable(labels=root / filename, image_size=16, **config))


def test_label_table_reads_zero_padded_ids_and_na_labels_as_strings(root):
    dataset = build_dataset(root)
    assert dataset.class_names == ("NA", "None")
    assert dataset.table["patient"].tolist() == [0, 1, 0, 2]
    assert not dataset.caveats


@pytest.mark.parametrize("content", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_dataset_id_is_equal_for_csv_formatting_variants(root, content):
    assert build_dataset(root, content).id == build_dataset(root).id


def test_dataset_id_is_equal_for_xlsx_and_gzip_tables(root):
    workbook = openpyxl.Workbook()
    workbook.active.append(["The first sheet contains notes"])
    sheet = workbook.create_sheet()
    sheet.append(HEADER)
    for image, label, patient_id, site, date in ROWS:
        sheet.append([image, label, int(patient_id), site, datetime.date.fromisoformat(date)])
        sheet.cell(sheet.max_row, 3).number_format = "0" * len(patient_id)
    workbook.save(root / "labels.xlsx")
    expected_id = build_dataset(root).id
    assert build_dataset(root, None, "labels.xlsx").id == expected_id
    assert build_dataset(root, gzip.compress(VALID_CSV.encode()), "labels.csv.gz").id == expected_id


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALID_CSV + "a.png,None,9,north,\n", "lines 2 and 6: a.png is listed twice.*patient"),
        (VALID_CSV.replace("label", "lable"), "'label' is missing. Did you mean 'lable'"),
        (VALID_CSV.replace(",8,", ",,"), "line 5: there is no patient id"),
        (VALID_CSV.replace("d.png", "e.png"), "1 of 4 listed images are missing"),
        (VALID_CSV.encode("utf-16"), "not UTF-8"),
    ],
)
def test_label_table_reports_cause_when_file_is_invalid(root, content, message):
    with pytest.raises(InputError, match=message):
        build_dataset(root, content)


def test_label_lists_and_class_columns_select_same_single_label_rows(root):
    dataset = build_dataset(root, 'image,label\na,x\nb,x|y\nc,y\nd,"y, x"\n')
    indicator_csv = "image,x,y\na,1.0,\nb,1,1\nc,0,1\nd,-1,1\n"
    assert build_dataset(root, indicator_csv, class_columns=["x", "y"]).id == dataset.id
    assert dataset.table["label"].tolist() == [0, 1]
    assert "cannot be ruled out" in dataset.caveats[0]


def test_dataset_id_depends_on_images_and_labels_but_not_on_directory(root, tmp_path):
    initial_id = build_dataset(root).id
    assert build_dataset(shutil.copytree(root, tmp_path / "copy")).id == initial_id
    assert build_dataset(root, VALID_CSV.replace("b.png,NA", "b.png,None")).id != initial_id
    write_noise_image(root / "scans/a.png", 99)
    assert build_dataset(root).id != initial_id


@pytest.mark.parametrize(
    ("split_config", "content"),
    [
        ({"column": "Site", "test": "South"}, VALID_CSV),
        (DATE_SPLIT, VALID_CSV),
        (
            DATE_SPLIT,
            format_csv_with_dates(["31/12/2019", "13.1.2020 09:30", "01/02/2020", "30 June 2021"]),
        ),
    ],
    ids=["site", "ISO dates", "mixed date formats"],
)
def test_column_split_removes_test_patients_from_base_split(root, split_config, content):
    dataset = build_dataset(root, content, split=split_config)
    split = split_off_test(dataset, separate_patients=True)
    assert split.train.index.tolist() == [1]
    assert split.holdout.index.tolist() == [2, 3]
    assert dataset.anonymized_csv.splitlines()[0] == "row,class,patient,original"


def test_column_split_rejects_ambiguous_dates(root):
    content = format_csv_with_dates(["01/02/2020"] * len(ROWS))
    with pytest.raises(InputError, match="order of day and month in '01/02/2020' is ambiguous"):
        build_dataset(root, content, split=DATE_SPLIT)


def test_label_table_rejects_identifier_column_as_metadata(root):
    (root / "labels.csv").write_text(VALID_CSV)
    with pytest.raises(InputError, match="'Patient' cannot be used as metadata"):
        LabelTable(labels=root / "labels.csv", metadata=["Patient"]).read_manifest(ignore_progress)
