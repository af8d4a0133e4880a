"""Loads new image files as model inputs, and validates model outputs."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from data_prep.cache import load_memmap
from data_prep.errors import InputError
from data_prep.preprocessing.image_store import prepare_store
from data_prep.progress import ProgressCallback
from learners.data.batching import get_batch_size
from learners.data.loaders import load_images
from learners.engine.runtime import select_device
from learners.inference.model import FewShotModel


def load_input_batches(
    model: FewShotModel, paths: Sequence[str], on_progress: ProgressCallback
) -> Iterator[Tensor]:
    """Preprocess all files now, as in training, and return an iterator over their batches."""
    store = load_memmap(prepare_store(paths, model.metadata.preparation, on_progress))
    device = select_device()
    batch_size = get_batch_size(device)
    batch_rows = np.split(np.arange(len(paths)), range(batch_size, len(paths), batch_size))
    return (load_images(store, rows, device) for rows in batch_rows)


def load_inputs(model: FewShotModel, paths: Sequence[str], on_progress: ProgressCallback) -> Tensor:
    return torch.cat(list(load_input_batches(model, paths, on_progress)))


def require_finite(outputs: Tensor) -> Tensor:
    if not outputs.isfinite().all():
        raise InputError(
            "the model's outputs are NaN or infinite with these examples. Select another model."
        )
    return outputs
