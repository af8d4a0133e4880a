"""Downloads pretrained weights and stores them in the cache under their checksum."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data_prep.cache import get_cache_path
from data_prep.errors import InputError
from data_prep.filesystem import write_atomically
from learners.backbones.base import BACKBONES, Architecture
from learners.backbones.timm_models import (
    HUB_WEIGHTS_FILE,
    fetch_hub_file,
    get_hub_repository,
    is_hub_id,
)

CHECKSUM_LENGTH = 20
MAX_CAUSE_LENGTH = 300


def cache_published_weights(name: str, architecture: Architecture) -> str:
    """Fetch the weights of the backbone `name`, and return their cache key."""
    with translate_download_errors(name):
        if is_hub_id(name):
            source = fetch_hub_file(get_hub_repository(name), HUB_WEIGHTS_FILE)
        else:
            source = architecture.fetch_weights()
    key = _compute_cache_key(source)
    with write_atomically(get_cache_path(key)) as temporary_path:
        if name in BACKBONES.origins:  # A plugin's file can change later.
            shutil.copyfile(source, temporary_path)
        else:
            temporary_path.symlink_to(source.resolve())
    return key


def cache_custom_weights(
    source: Path, architecture: Architecture, architecture_name: str, image_size: int
) -> str:
    """Check that `source` loads, copy it because it can change later, and return its cache key."""
    if not source.is_file():
        raise InputError(
            f"the `weights` file {source} does not exist. "
            "Set `weights` to the path of a safetensors or PyTorch file."
        )
    try:
        architecture.build(image_size, source)
    except Exception as error:
        cause = " ".join(str(error).split())[:MAX_CAUSE_LENGTH]
        raise InputError(
            f"cannot load weights={source} into architecture={architecture_name} ({cause}). "
            "Set `architecture` to the model that the file was saved from."
        ) from error
    key = _compute_cache_key(source)
    with write_atomically(get_cache_path(key)) as temporary_path:
        shutil.copyfile(source, temporary_path)
    return key


@contextmanager
def translate_download_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each library and HTTP client raises different exception types.
        cause = (str(error).strip().splitlines() or [""])[0]
        raise InputError(
            f"the weights of {name} cannot be fetched ({type(error).__name__}: {cause})\n"
            "Connect to the internet once, copy the weights cache (HF_HOME or TORCH_HOME) from "
            "a machine that has them, or set `pretrained: false`."
        ) from error


def _compute_cache_key(source: Path) -> str:
    with source.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    return f"weights/{checksum[:CHECKSUM_LENGTH]}{source.suffix}"
