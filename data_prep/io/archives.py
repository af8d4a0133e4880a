"""Reads members of zip, tar and npz archives through paths such as `data.zip/images/a.png`.

Archives are never extracted, so a member name cannot cause a path traversal.
"""

import io
import json
import math
import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import IO, NamedTuple

import numpy as np

from data_prep.cache import ensure_cached
from data_prep.errors import InputError
from data_prep.hashing import compute_digest

ARCHIVE_SUFFIX_PATTERN = r"\.(?:zip|tar|tar\.gz|tgz|npz)"
MAX_MEMBER_BYTES = 1 << 30
READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    zipfile.BadZipFile,
    tarfile.TarError,
)


class FileSignature(NamedTuple):
    """Identifies a version of a file in cache keys, where it is hashed as a JSON array."""

    path: str
    size_bytes: int
    mtime_ns: int


class ArchivePath(NamedTuple):
    """The path of an archive, and a POSIX path inside it. `member` is empty for its root."""

    archive: str
    member: str


class Archive(ABC):
    """An open archive whose members can be read from several threads."""

    is_sequential = True
    """Whether reads are fast only in order of increasing offset."""
    members: dict[str, tuple[int, ...]]
    """The (offset, size) in bytes of each member, or an empty tuple if access is random."""

    @abstractmethod
    def open_member(self, member: str) -> IO[bytes]:
        """Return a seekable binary stream.

        Args:
            member: A key of `members`.
        """


class _ZipArchive(Archive):
    is_sequential = False

    def __init__(self, path: str) -> None:
        self._file = zipfile.ZipFile(path)
        self._entries = {
            _normalize_member_name(entry.filename): entry
            for entry in self._file.infolist()
            if not entry.is_dir()
        }
        self.members = dict.fromkeys(self._entries, ())

    def open_member(self, member: str) -> IO[bytes]:
        entry = self._entries[member]
        _check_member_size(entry.file_size)
        return self._file.open(entry)


class _TarArchive(Archive):
    def __init__(self, path: str) -> None:
        self._file = tarfile.open(path)  # noqa: SIM115
        self._lock = Lock()
        # A tar file has no index, and building one decompresses the entire file.
        index_key = f"archives/{compute_digest(get_file_signature(path))}.json"
        self.members = json.loads(ensure_cached(index_key, self._write_index).read_text())

    def _write_index(self, path: Path) -> None:
        index = {
            _normalize_member_name(entry.name): (entry.offset_data, entry.size)
            for entry in self._file
            if entry.isfile()
        }
        path.write_text(json.dumps(index))

    def open_member(self, member: str) -> IO[bytes]:
        offset, size_bytes = self.members[member]
        _check_member_size(size_bytes)
        assert self._file.fileobj
        with self._lock:
            self._file.fileobj.seek(offset)
            return io.BytesIO(self._file.fileobj.read(size_bytes))


class _ImageArray(NamedTuple):
    stream: IO[bytes]
    image_shape: tuple[int, ...]
    dtype: np.dtype


class _NpzArchive(Archive):
    """Exposes image `i` of an array named `x_images` as the member `x_images/i.npy`."""

    def __init__(self, path: str) -> None:
        self._file = zipfile.ZipFile(path)
        self._lock = Lock()
        self._arrays: dict[str, _ImageArray] = {}
        self.members = {}
        for filename in self._file.namelist():
            if filename.endswith("images.npy"):
                self._index_array(filename)

    def _index_array(self, filename: str) -> None:
        name = filename.removesuffix(".npy")
        stream = self._file.open(filename)
        np.lib.format.read_magic(stream)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        image_count, *image_shape = shape
        image_bytes = math.prod(image_shape) * dtype.itemsize
        file_bytes = self._file.getinfo(filename).file_size
        if is_fortran_order or not 0 < image_count * image_bytes <= file_bytes:
            raise ValueError(
                f"array {name!r} of shape {shape} is empty, truncated or not in C order"
            )
        self._arrays[name] = _ImageArray(stream, tuple(image_shape), dtype)
        data_offset = stream.tell()
        self.members |= {
            f"{name}/{index}.npy": (data_offset + index * image_bytes, image_bytes)
            for index in range(image_count)
        }

    def open_member(self, member: str) -> IO[bytes]:
        array = self._arrays[member.partition("/")[0]]
        offset, size_bytes = self.members[member]
        _check_member_size(size_bytes)
        with self._lock:
            array.stream.seek(offset)
            data = array.stream.read(size_bytes)
        buffer = io.BytesIO()
        np.save(buffer, np.frombuffer(data, array.dtype).reshape(array.image_shape))
        buffer.seek(0)
        return buffer


def is_archive(name: str) -> bool:
    return bool(re.search(f"{ARCHIVE_SUFFIX_PATTERN}$", name, re.IGNORECASE))


def split_archive_path(path: str) -> ArchivePath | None:
    """Split `path` after its first component that is an archive. Return None if there is none."""
    for match in re.finditer(rf"{ARCHIVE_SUFFIX_PATTERN}(?=$|[/\\])", path, re.IGNORECASE):
        if os.path.isfile(archive := path[: match.end()]):
            return ArchivePath(archive, path[match.end() + 1 :].replace(os.sep, "/"))
    return None


def open_archive(path: str) -> Archive:
    with translate_read_errors(path):
        return _load_archive(get_file_signature(path))


def open_file(path: str) -> IO[bytes]:
    """Open a regular file or an archive member in binary mode."""
    if not (location := split_archive_path(path)):
        return open(path, "rb")
    archive = open_archive(location.archive)
    if location.member not in archive.members:
        raise FileNotFoundError(f"the archive has no member {location.member!r}")
    return archive.open_member(location.member)


def get_file_signature(path: str) -> FileSignature:
    """Return the signature of a file. A member has the size and mtime of its archive."""
    try:
        location = split_archive_path(path)
        status = os.stat(location.archive if location else path)
    except OSError:  # A broken symbolic link is reported later, with the other unreadable images.
        return FileSignature(path, 0, 0)
    return FileSignature(os.path.abspath(path), status.st_size, status.st_mtime_ns)


@contextmanager
def translate_read_errors(path: object) -> Iterator[None]:
    """Convert I/O and decompression errors to an `InputError` that names `path`."""
    try:
        yield
    except READ_ERRORS as error:
        raise InputError(f"{path} cannot be read: {error}") from error


@lru_cache(maxsize=64)
def _load_archive(signature: FileSignature) -> Archive:
    match signature.path.casefold().rpartition(".")[2]:
        case "zip":
            return _ZipArchive(signature.path)
        case "npz":
            return _NpzArchive(signature.path)
        case _:
            return _TarArchive(signature.path)


def _check_member_size(size_bytes: int) -> None:
    if size_bytes > MAX_MEMBER_BYTES:
        raise ValueError(
            f"the archive member has {size_bytes:,} bytes; the limit is {MAX_MEMBER_BYTES:,}"
        )


def _normalize_member_name(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/")).lstrip("/")
