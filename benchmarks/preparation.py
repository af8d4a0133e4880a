"""Times the preprocessing of 1024 px PNGs. The baseline only decodes them, on all cores."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import cv2
from joblib import cpu_count
from PIL import Image

from benchmarks.workloads import measure_seconds
from data_prep.preprocessing.image_store import prepare_store
from data_prep.preprocessing.transforms import ImagePreprocessor
from data_prep.progress import ignore_progress
from data_prep.readers.phantom import Phantom

IMAGE_COUNT = 1024


def decode_with_pillow(path):
    Image.open(path).load()


def decode_with_opencv(path):
    cv2.imread(path, cv2.IMREAD_GRAYSCALE)


def measure_decoding_seconds(decoder, paths):
    with ThreadPoolExecutor(cpu_count()) as executor:
        return measure_seconds(lambda: list(executor.map(decoder, paths)))


def run_benchmark():
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.dict(os.environ, SHOTSWEEP_CACHE=directory),
    ):
        Phantom(image_size=1024, patients=14).write_dataset(Path(directory), ignore_progress)
        distinct_paths = sorted(map(str, Path(directory).glob("images/*.png")))
        paths = (distinct_paths * IMAGE_COUNT)[:IMAGE_COUNT]
        preprocessor = ImagePreprocessor(size=128, colour=False, clahe=True, crop_border=False)
        decoding_seconds = min(
            measure_decoding_seconds(decoder, paths)
            for decoder in (decode_with_pillow, decode_with_opencv)
        )
        cold_seconds = measure_seconds(prepare_store, paths, preprocessor, ignore_progress)
        warm_seconds = measure_seconds(prepare_store, paths, preprocessor, ignore_progress)
    print(
        f"Preprocessing {IMAGE_COUNT:,} PNGs: {cold_seconds:.1f} s, "
        f"{cold_seconds / decoding_seconds:.2f}x the decoding time; "
        f"{warm_seconds:.2f} s with a warm cache",
        flush=True,
    )
