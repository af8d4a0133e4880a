import tarfile

import numpy as np
import pytest
from PIL import Image

from data_prep.cache import ChunkedArray, load_memmap
from data_prep.errors import InputError
from data_prep.preprocessing.image_store import (
    CHUNK_LENGTH,
    IncompleteStoreError,
    InvalidImageError,
    fill_store,
    prepare_store,
)
from data_prep.preprocessing.transforms import ImagePreprocessor
from data_prep.progress import ignore_progress


def test_fill_store_computes_only_missing_chunks_after_an_interruption():
    store = ChunkedArray("images/interrupted.npy", 10, 4)
    computed_rows = []

    def compute_row(row, interrupted_row=None):
        if row == interrupted_row:
            raise KeyboardInterrupt
        computed_rows.append(row)
        return np.full((2, 2), row)

    with pytest.raises(KeyboardInterrupt):
        fill_store(store, lambda row: compute_row(row, interrupted_row=9), ignore_progress)
    computed_rows.clear()
    fill_store(store, compute_row, ignore_progress)
    fill_store(store, compute_row, ignore_progress)
    assert computed_rows == [8, 9]
    assert load_memmap(store.name)[:, 0, 0].tolist() == list(range(10))


def test_fill_store_reports_all_invalid_rows_in_order_and_saves_valid_chunks():
    store = ChunkedArray("images/invalid.npy", 10, 4)

    def compute_row(row):
        if row in (1, 2, 9):
            raise InvalidImageError(f"row {row}")
        return np.full((2, 2), row)

    with pytest.raises(IncompleteStoreError) as raised:
        fill_store(store, compute_row, ignore_progress)
    assert raised.value.error_messages == ["row 1", "row 2", "row 9"]
    assert store.list_missing_chunks() == [range(4), range(8, 10)]


def test_prepare_store_reports_the_corrupt_members_of_all_sequential_archives(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "valid.png")
    (tmp_path / "corrupt.png").write_text("text")
    paths = []
    for archive_name in ("a.tar", "b.tar"):
        with tarfile.open(tmp_path / archive_name, "w") as archive:
            for index in range(CHUNK_LENGTH + 2):
                archive.add(
                    tmp_path / ("corrupt.png" if index == 1 else "valid.png"), f"{index}.png"
                )
                paths.append(str(tmp_path / archive_name / f"{index}.png"))
    preprocessor = ImagePreprocessor(size=4, colour=False, clahe=False, crop_border=False)
    message = r"2 of 260 images cannot be read:\n.*a\.tar/1\.png: not an image\n.*b\.tar/1\.png"
    with pytest.raises(InputError, match=message):
        prepare_store(paths, preprocessor, ignore_progress)
