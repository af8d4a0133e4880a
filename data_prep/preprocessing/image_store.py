"""Parallel preprocessing of image files into a store: one memory-mapped array in the cache."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, ClassVar, Protocol

import cv2
import numpy as np
from joblib import cpu_count
from PIL import Image

from data_prep.cache import ChunkedArray, get_cache_path, load_memmap, load_or_compute_array
from data_prep.errors import InputError, format_item_list
from data_prep.hashing import compute_digest
from data_prep.io.archives import (
    get_file_signature,
    open_archive,
    open_file,
    split_archive_path,
    translate_read_errors,
)
from data_prep.preprocessing.transforms import REVISION
from data_prep.progress import ProgressCallback

CHUNK_LENGTH = 128
READ_AHEAD_FILES_PER_CORE = 4
MAX_DECODER_MESSAGE_LENGTH = 200


class FileTransform(Protocol):
    """A dataclass that converts a file to an array. Its fields are part of the store's key."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def apply(self, file: IO[bytes]) -> np.ndarray:
        """Return one row of the store. Its shape and dtype must not depend on the file.

        Args:
            file: An open image file or archive member. Several threads call this concurrently.
        """


class InvalidImageError(Exception):
    """One image or mask cannot be read or used. The message starts with its path."""


class IncompleteStoreError(Exception):
    """Some rows of a store raised `InvalidImageError`. `error_messages` is in row order."""

    def __init__(self, error_messages: list[str]) -> None:
        super().__init__(error_messages)
        self.error_messages = error_messages


class _StoreWriter:
    """Writes the valid chunks of a store, and defers errors so that the user sees all at once."""

    def __init__(self, store: ChunkedArray) -> None:
        self._store = store
        # Keeping the exceptions would keep the pixels in their tracebacks in memory.
        self._error_messages_by_row: dict[int, str] = {}

    def compute_chunk(self, chunk: range, compute_row: Callable[[int], np.ndarray]) -> None:
        images = []
        for row in chunk:
            try:
                images.append(compute_row(row))
            except InvalidImageError as error:
                self._error_messages_by_row[row] = str(error)
        if len(images) == len(chunk):
            self._store.write_chunk(chunk, np.stack(images))

    def finalize_store(self) -> None:
        if errors := sorted(self._error_messages_by_row.items()):
            raise IncompleteStoreError([message for _, message in errors])
        self._store.assemble_chunks()


def prepare_store(
    paths: Sequence[str], transform: FileTransform, on_progress: ProgressCallback
) -> str:
    """Preprocess the files unless the result is cached, and return the store's cache key."""
    store = _build_store(paths, transform)
    if store.is_complete:
        return store.name
    try:
        _fill_from_files(store, paths, transform, on_progress)
    except IncompleteStoreError as error:
        raise InputError(
            f"{len(error.error_messages):,} of {len(paths):,} images cannot be read:"
            f"{format_item_list(error.error_messages)}\n"
            "Replace them, or remove them from the dataset."
        ) from error
    return store.name


def fill_store(
    store: ChunkedArray, compute_row: Callable[[int], np.ndarray], on_progress: ProgressCallback
) -> None:
    """Compute the missing rows of `store` on all cores, and assemble it.

    Raises:
        IncompleteStoreError: After the last row, if `compute_row` raised `InvalidImageError`.
    """
    writer = _StoreWriter(store)
    chunks = store.list_missing_chunks()
    completed_count = store.length - sum(map(len, chunks))
    cv2.setNumThreads(1)
    # Decoders release the GIL, and threads cannot outlive a killed driver.
    with ThreadPoolExecutor(cpu_count()) as executor:
        for chunk, _ in zip(
            chunks,
            executor.map(lambda chunk: writer.compute_chunk(chunk, compute_row), chunks),
            strict=True,
        ):
            completed_count += len(chunk)
            on_progress("Preprocessing images", completed_count, store.length)
    writer.finalize_store()


def compute_image_hashes(store_key: str, channels: int | None = None) -> np.ndarray:
    """Return a 128-bit hash of each image of a store, or of its first `channels` channels."""
    images = load_memmap(store_key)[..., :channels]

    def hash_images() -> np.ndarray:
        hashes = [hashlib.sha256(image.tobytes()).digest()[:16] for image in images]
        return np.array(hashes, dtype="S16")

    return load_or_compute_array(f"{store_key}.{images.shape[-1]}.hashes.npy", hash_images)


def _build_store(paths: Sequence[str], transform: FileTransform, *key_parts: str) -> ChunkedArray:
    digest = compute_digest(
        REVISION, asdict(transform), list(map(get_file_signature, paths)), *key_parts
    )
    return ChunkedArray(f"images/{digest}.npy", len(paths), CHUNK_LENGTH)


def _fill_from_files(
    store: ChunkedArray,
    paths: Sequence[str],
    transform: FileTransform,
    on_progress: ProgressCallback,
) -> None:
    # Seeking backward in a compressed stream restarts decompression, so each sequential archive
    # is first preprocessed in member order, into a temporary store.
    archive_images: dict[str, np.ndarray] = {}
    temporary_stores = []
    error_messages = []
    for member_paths in _group_by_sequential_archive(paths):
        temporary_store = _build_store(member_paths, transform, "part")
        temporary_stores.append(temporary_store)
        try:
            _fill_sequentially(temporary_store, member_paths, transform, on_progress)
        except IncompleteStoreError as error:
            error_messages += error.error_messages
        else:
            archive_images.update(zip(member_paths, load_memmap(temporary_store.name), strict=True))
    if error_messages:
        raise IncompleteStoreError(error_messages)

    def compute_row(row: int) -> np.ndarray:
        path = paths[row]
        return archive_images[path] if path in archive_images else _transform_file(path, transform)

    fill_store(store, compute_row, on_progress)
    for temporary_store in temporary_stores:
        get_cache_path(temporary_store.name).unlink(missing_ok=True)


def _group_by_sequential_archive(paths: Sequence[str]) -> list[list[str]]:
    """Return the distinct paths inside each sequential archive, in member order."""
    paths_by_archive: dict[str, list[str]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        if (location := split_archive_path(path)) and open_archive(location[0]).is_sequential:
            paths_by_archive[location[0]].append(path)
    for archive_path, member_paths in paths_by_archive.items():
        members = open_archive(archive_path).members
        member_paths.sort(
            key=lambda path: members[path[len(archive_path) + 1 :].replace(os.sep, "/")]
        )
    return list(paths_by_archive.values())


def _fill_sequentially(
    store: ChunkedArray, paths: list[str], transform: FileTransform, on_progress: ProgressCallback
) -> None:
    """Read the files in order on this thread, a few files ahead of the decoding threads."""
    writer = _StoreWriter(store)
    core_count = cpu_count()
    read_ahead_count = READ_AHEAD_FILES_PER_CORE * core_count
    futures: dict[int, Future[np.ndarray]] = {}
    with ThreadPoolExecutor(core_count) as executor:
        for chunk in store.list_missing_chunks():
            for row in chunk:
                with translate_read_errors(paths[row]):
                    file = open_file(paths[row])
                futures[row] = executor.submit(_transform_file, paths[row], transform, file)
                if len(futures) > read_ahead_count:
                    # Waits without raising, and costs less than `concurrent.futures.wait`.
                    futures[row + 1 - read_ahead_count].exception()
            writer.compute_chunk(chunk, lambda row: futures.pop(row).result())
            on_progress("Preprocessing images of an archive", chunk.stop, store.length)
    writer.finalize_store()


def _transform_file(
    path: str, transform: FileTransform, opened_file: IO[bytes] | None = None
) -> np.ndarray:
    try:
        with opened_file or open_file(path) as file:
            return transform.apply(file)
    except Image.UnidentifiedImageError as error:
        raise InvalidImageError(f"{Path(path)}: not an image") from error
    except Exception as error:  # Each decoder raises different exception types for a corrupt file.
        message = " ".join(str(error).split())[:MAX_DECODER_MESSAGE_LENGTH]
        raise InvalidImageError(f"{Path(path)}: {message}") from error
