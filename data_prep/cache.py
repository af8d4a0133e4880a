"""The cache of preprocessed images, features and weights.

It is content-addressed and its writes are atomic, so concurrent sweeps can share it.
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from data_prep.filesystem import write_atomically


def get_cache_root() -> Path:
    root = Path(os.environ.get("SHOTSWEEP_CACHE") or user_cache_path("shotsweep")).expanduser()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)  # It contains patients' images.
    return root.resolve()


def get_cache_path(key: str) -> Path:
    return get_cache_root() / key


def ensure_cached(key: str, write: Callable[[Path], object]) -> Path:
    """Return the path of `key`. If the file is missing, `write` first creates it atomically."""
    path = get_cache_path(key)
    if not path.exists():
        with write_atomically(path) as temporary_path:
            write(temporary_path)
    return path


def load_or_compute_array(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Load the `.npy` file `key` into memory. If it is missing, first cache `compute()`."""
    return np.asarray(np.load(ensure_cached(key, lambda path: np.save(path, compute()))))


def save_array(path: Path, array: np.ndarray) -> None:
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, array)


def load_memmap(key: str) -> np.ndarray:
    return np.asarray(np.load(get_cache_path(key), mmap_mode="r"))


@dataclass(frozen=True)
class ChunkedArray:
    """A cached array that is written in chunks of rows, so that an interrupted write can resume."""

    name: str
    """The cache key of the assembled array."""
    length: int
    chunk_length: int

    @property
    def is_complete(self) -> bool:
        return get_cache_path(self.name).exists()

    def list_missing_chunks(self) -> list[range]:
        if self.is_complete:
            return []
        return [chunk for chunk in self._list_chunks() if not self._get_chunk_path(chunk).exists()]

    def write_chunk(self, chunk: range, values: np.ndarray) -> None:
        if not self.is_complete:
            save_array(self._get_chunk_path(chunk), values)

    def assemble_chunks(self) -> None:
        """Concatenate the chunks into one file, with one chunk in memory at a time."""
        with FileLock(get_cache_path(f"{self.name}.lock")):
            if not self.is_complete:  # Otherwise another process has deleted the chunks.
                ensure_cached(self.name, self._concatenate_chunks)
                shutil.rmtree(get_cache_path(f"{self.name}.chunks"))

    def _concatenate_chunks(self, output_path: Path) -> None:
        with output_path.open("wb") as file:
            for chunk in self._list_chunks():
                values = np.ascontiguousarray(np.load(self._get_chunk_path(chunk)))
                if chunk.start == 0:
                    header = np.lib.format.header_data_from_array_1_0(values)
                    header["shape"] = (self.length, *values.shape[1:])
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(values.data)

    def _list_chunks(self) -> list[range]:
        starts = range(0, self.length, self.chunk_length)
        return [range(start, min(start + self.chunk_length, self.length)) for start in starts]

    def _get_chunk_path(self, chunk: range) -> Path:
        return get_cache_path(f"{self.name}.chunks/{chunk.start}.npy")
