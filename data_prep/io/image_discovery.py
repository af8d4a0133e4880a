"""Lists image files in directories and archives, and matches them to names in label tables."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from joblib import cpu_count

from data_prep.errors import InputError, format_item_list
from data_prep.io.archives import (
    is_archive,
    open_archive,
    open_file,
    split_archive_path,
    translate_read_errors,
)
from data_prep.io.dicom import is_dicom

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".dcm", ".dicom", ".ima")

PathParts = tuple[str, ...]
"""The casefolded components of a path, without an image suffix."""


def walk_files(root: Path | str) -> Iterator[str]:
    """Yield file paths in sorted order, skipping hidden entries and `__MACOSX`.

    `root` is a directory, an archive, or a directory inside an archive.
    """
    if location := split_archive_path(str(root)):
        prefix = f"{location.member}/" if location.member else ""
        members = open_archive(location.archive).members
        for parts in sorted(member.split("/") for member in members if member.startswith(prefix)):
            if all(map(_is_visible, parts)):
                yield os.path.join(location.archive, *parts)
        return
    visited_directories = set()  # Symbolic links can form cycles.
    for directory, subdirectories, filenames in os.walk(root, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(real_path)
        subdirectories[:] = sorted(filter(_is_visible, subdirectories))
        for filename in sorted(filter(_is_visible, filenames)):
            yield os.path.join(directory, filename)


def walk_images(root: Path | str) -> Iterator[str]:
    return filter(_is_image, walk_files(root))


def list_archive_members(root: Path) -> list[str]:
    """Return the paths of the members of all archives under the directory `root`."""
    archives = list(filter(is_archive, walk_files(root))) if root.is_dir() else []
    with ThreadPoolExecutor(cpu_count()) as executor:
        paths_per_archive = executor.map(lambda archive: list(walk_files(archive)), archives)
        return [path for paths in paths_per_archive for path in paths]


def get_image_stem(name: str) -> str:
    """Return the casefolded file name, without its directory or image suffix."""
    return _split_image_path(name)[-1]


def locate_images(root: Path, names: Iterable[str], hint: str) -> list[str]:
    """Return the path of each named image, searching `root` and then the archives under it.

    Args:
        hint: The correction that the error message suggests for missing images.
    """
    image_names = list(names)
    matches = _match_names(root, list(walk_images(root)), image_names)
    if not all(matches.values()):
        archived_images = list(filter(_is_image, list_archive_members(root)))
        archived_matches = _match_names(root, archived_images, image_names)
        matches = {name: paths or archived_matches[name] for name, paths in matches.items()}
    if missing_names := [name for name, paths in matches.items() if not paths]:
        raise InputError(
            f"{len(missing_names):,} of {len(matches):,} listed images are missing under {root}:"
            f"{format_item_list(missing_names)}\n{hint}"
        )
    for name, (first_path, *other_paths) in matches.items():
        for other_path in other_paths:
            if _read_bytes(first_path) != _read_bytes(other_path):
                raise InputError(
                    f"image name {name!r} is ambiguous: it matches {first_path} and {other_path}, "
                    "whose contents differ. List it with its directory and suffix, or remove one "
                    "file."
                )
    return [matches[name][0] for name in image_names]


def _match_names(root: Path, paths: list[str], names: list[str]) -> dict[str, list[str]]:
    """Match a name to a path if one ends with the other, or else by a stem that is unique."""
    paths_by_parts: dict[PathParts, list[str]] = defaultdict(list)
    paths_by_trailing_parts: dict[PathParts, list[str]] = defaultdict(list)
    for path in paths:
        parts = _split_image_path(path.removeprefix(str(root)))
        paths_by_parts[parts].append(path)
        for start in range(len(parts)):
            paths_by_trailing_parts[parts[start:]].append(path)
    parts_by_name = {name: _split_image_path(name) for name in names}
    stem_counts = Counter(parts[-1] for parts in set(parts_by_name.values()))

    def find_candidates(parts: PathParts) -> list[str]:
        if candidates := paths_by_parts.get(parts) or paths_by_trailing_parts.get(parts):
            return candidates
        is_stem_unique = stem_counts[parts[-1]] == 1
        # A stem that several names share must match together with its directory.
        for start in range(1, len(parts) if is_stem_unique else len(parts) - 1):
            if parts[start:] in paths_by_parts:
                return paths_by_parts[parts[start:]]
        same_stem_paths = paths_by_trailing_parts.get(parts[-1:], [])
        return same_stem_paths if is_stem_unique and len(same_stem_paths) == 1 else []

    matches = {name: find_candidates(parts) for name, parts in parts_by_name.items()}
    for name, candidates in matches.items():
        if len(candidates) > 1:
            suffix = os.path.splitext(name)[1].casefold()
            same_suffix_paths = [path for path in candidates if path.casefold().endswith(suffix)]
            matches[name] = same_suffix_paths or candidates
    return matches


def _split_image_path(path: str) -> PathParts:
    *directories, filename = path.replace("\\", "/").casefold().split("/")
    stem = filename.rpartition(".")[0] if filename.endswith(IMAGE_SUFFIXES) else filename
    return (*(directory for directory in directories if directory not in ("", ".")), stem)


def _is_image(path: str) -> bool:
    if path.casefold().endswith(IMAGE_SUFFIXES):
        return True
    # Scanners name DICOM files without a suffix (IM0001), or by a dotted numeric UID.
    suffix = os.path.splitext(path)[1][1:]
    if (suffix and not suffix.isdigit()) or os.path.basename(path).casefold() == "dicomdir":
        return False
    location = split_archive_path(path)
    if location and open_archive(location.archive).is_sequential:
        return True  # Reading the header would need a slow seek.
    with translate_read_errors(path), open_file(path) as file:
        return is_dicom(file)


def _read_bytes(path: str) -> bytes:
    with translate_read_errors(path), open_file(path) as file:
        return file.read()


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"
