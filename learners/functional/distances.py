"""Distances between embeddings and prototypes."""

from torch import Tensor

COSINE_SCALE = 10.0  # The range of unscaled cosines is too narrow for a confident softmax.


def compute_prototype_logits(embeddings: Tensor, prototypes: Tensor) -> Tensor:
    """Return -|embedding - prototype|^2, up to a term that is equal for all prototypes.

    Args:
        embeddings: Shape (episodes, samples, feature_dim).
        prototypes: Shape (episodes, ways, feature_dim).
    """
    center = prototypes.mean(1, keepdim=True)  # Smaller products have less rounding error.
    prototypes = prototypes - center
    return 2 * (embeddings - center) @ prototypes.mT - prototypes.square().sum(2)[:, None]
