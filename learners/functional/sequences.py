"""Orders a support set for the methods that process it as a sequence."""

import torch
from torch import Tensor

from learners.data.batch import EpisodeBatch


def build_support_sequence(embedded: EpisodeBatch) -> tuple[Tensor, Tensor]:
    """Return the support embeddings and their one-hot labels.

    They are sorted by a fixed projection, so that the sequence is independent of the class order.
    """
    support = embedded.flat_support
    direction = torch.arange(support.shape[2], dtype=support.dtype, device=support.device).sin()
    order = (support @ direction).argsort(dim=1)
    return support.take_along_dim(order[..., None], dim=1), embedded.labels[order]
