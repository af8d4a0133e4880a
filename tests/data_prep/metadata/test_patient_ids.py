import numpy as np

from data_prep.datasets.dataset import prepare_dataset
from data_prep.readers.folders import ClassDirectories
from tests.builders import encode_dicom


def test_patient_ids_come_from_dicom_headers_of_visible_files(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (20, 30), dtype=np.uint8)
    patient_ids = {
        "a/IM1": "p",
        "a/IM2": "q",
        "b/x.dcm": "p",
        "b/.x.dcm": "r",
        "__MACOSX/a/y.dcm": "s",
    }
    for shift, (name, patient_id) in enumerate(patient_ids.items()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(encode_dicom(np.roll(image, shift), PatientID=patient_id))
    assert prepare_dataset(ClassDirectories(root=tmp_path)).table["patient"].tolist() == [0, 1, 0]
