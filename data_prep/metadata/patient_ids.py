"""Reads patient ids from table columns and DICOM headers."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from data_prep.cache import ensure_cached
from data_prep.errors import InputError
from data_prep.hashing import compute_digest
from data_prep.io.archives import get_file_signature, open_archive, open_file, split_archive_path
from data_prep.io.columns import canonicalize_values, is_missing
from data_prep.io.dicom import is_dicom, read_dicom
from data_prep.metadata.manifest import Manifest

PATIENT_KEYWORDS = ("patient", "subject", "participant", "person")
ID_SUFFIXES = ("", "id", "number", "no", "uid", "num", "nr", "code", "key")
PATIENT_COLUMN_ALIASES = (
    *(f"patient {suffix}".strip() for suffix in ID_SUFFIXES),
    *("pid", "mrn", "pat id", "pt id"),
    *(f"{keyword} {suffix}".strip() for keyword in PATIENT_KEYWORDS[1:] for suffix in ID_SUFFIXES),
)
NON_DICOM_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".npy")
INCOMPLETE_IDS_CAVEAT = (
    "Some images have no patient id, so patient-level data leakage cannot be ruled out."
)


def parse_patient_ids(path: Path, values: pd.Series) -> pd.Series:
    """Canonicalize ids. Reject placeholders, which would separate an image from its patient."""
    if (is_placeholder := is_missing(values)).any():
        raise InputError(
            f"{path}, line {is_placeholder.idxmax()}: there is no patient id (the value is "
            f"{values[is_placeholder].iloc[0]!r}). Enter the id or remove the row."
        )
    return canonicalize_values(values)


def add_dicom_patient_ids(manifest: Manifest) -> Manifest:
    """Set `patient` from the DICOM headers, which take precedence over inferred ids."""
    table = manifest.table
    dicom_ids = pd.Series(_load_dicom_patient_ids(table["path"].tolist()), table.index, dtype=str)
    if (has_no_id := dicom_ids == "").all():
        return manifest
    # The prefix prevents collisions with the fallback ids.
    patient_ids = ("id " + dicom_ids).mask(has_no_id, table.get("patient", table["path"]))
    caveats = (INCOMPLETE_IDS_CAVEAT,) if has_no_id.any() else ()
    return replace(manifest, table=table.assign(patient=patient_ids), caveats=caveats)


def _load_dicom_patient_ids(paths: Sequence[str]) -> list[str]:
    """Return the PatientID of each file, or an empty string if it has none."""
    dicom_paths = [path for path in paths if not path.casefold().endswith(NON_DICOM_SUFFIXES)]
    if not dicom_paths:
        return [""] * len(paths)

    def write_ids(output_path: Path) -> None:
        # Archive order avoids backward seeks in compressed streams.
        sorted_paths = sorted(dicom_paths, key=_get_archive_position)
        ids = {path: _read_patient_id(path) for path in sorted_paths}
        output_path.write_text(json.dumps([ids[path] for path in dicom_paths]))

    cache_key = f"patients/{compute_digest(list(map(get_file_signature, dicom_paths)))}.json"
    patient_ids = json.loads(ensure_cached(cache_key, write_ids).read_text())
    if len(set(patient_ids)) == 1:  # A constant id is the placeholder of an anonymizer.
        return [""] * len(paths)
    ids_by_path = dict(zip(dicom_paths, patient_ids, strict=True))
    return [ids_by_path.get(path, "") for path in paths]


def _get_archive_position(path: str) -> tuple[str, tuple[int, ...]]:
    if not (location := split_archive_path(path)):
        return "", ()
    return location.archive, tuple(open_archive(location.archive).members[location.member])


def _read_patient_id(path: str) -> str:
    try:
        with open_file(path) as file:
            header = read_dicom(file, header_only=True) if is_dicom(file) else {}
            return str(header.get("PatientID") or "").strip()
    except Exception:  # Preprocessing reports this file together with all other unreadable ones.
        return ""
