"""Losses and overlap measures that several methods or tasks share."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

PIXEL_DIMS = (-2, -1)


def compute_contrastive_loss(embeddings: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Return the supervised contrastive loss (Khosla et al., NeurIPS 2020) of each episode.

    Args:
        embeddings: Shape (episodes, samples, feature_dim).
        labels: One-hot, of shape (episodes, samples, classes) or (samples, classes).
    """
    embeddings = normalize(embeddings, dim=-1)
    is_diagonal = torch.eye(embeddings.shape[1], device=embeddings.device) > 0
    logits = (embeddings @ embeddings.mT / temperature).masked_fill(is_diagonal, -1e9)
    positives = (labels @ labels.mT).masked_fill(is_diagonal, 0)
    log_likelihoods = (positives * logits.log_softmax(-1)).sum(-1)
    return -(log_likelihoods / positives.sum(-1).clamp_min(1e-6)).mean(1)


def compute_dice(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the Dice coefficient of each (size, size) mask. It is 1 if both masks are empty."""
    total = (predicted + target).sum(PIXEL_DIMS)
    intersection = (predicted * target).sum(PIXEL_DIMS)
    return torch.where(total > 0, 2 * intersection / total.clamp_min(1e-6), 1)
