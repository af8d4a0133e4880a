"""Linear classifiers fitted to the embedded support sets of many episodes at once."""

from math import ceil

import torch
from torch import Tensor
from torch.nn import functional

from learners.data.batch import EpisodeBatch

ERROR_EXPONENT = 9  # Logistic regression reduces its error by a factor of about exp(-9).


def compute_logit_gradients(logits: Tensor, batch: EpisodeBatch) -> Tensor:
    """Return the gradient of the support cross-entropy with respect to `logits`."""
    return (logits.softmax(-1) - batch.labels) * batch.sample_weights[..., None]


def center_features(batch: EpisodeBatch) -> tuple[Tensor, Tensor]:
    """Return the flat support features and the query features, minus the support mean.

    A zero-initialized head would otherwise spend its first steps on the common component.
    """
    return batch.centered_support, batch.query - batch.support_mean


def center_and_append_ones(batch: EpisodeBatch) -> tuple[Tensor, Tensor]:
    """Center the features and append a constant feature, whose weight is the bias."""
    support, query = center_features(batch)
    return functional.pad(support, (0, 1), value=1), functional.pad(query, (0, 1), value=1)


def center_and_normalize(batch: EpisodeBatch) -> tuple[Tensor, Tensor]:
    support, query = center_features(batch)
    return functional.normalize(support, dim=-1), functional.normalize(query, dim=-1)


def predict_logistic_regression(batch: EpisodeBatch, penalty: float) -> Tensor:
    """Minimize the mean cross-entropy plus penalty / 2 * |W|^2, and return the query logits.

    W is a linear combination of the support features, so Nesterov's method updates only the
    coefficients of that combination.
    """
    support, query = center_and_normalize(batch)
    gram = support @ support.mT
    max_curvature = 0.5 + penalty
    sqrt_condition = (max_curvature / penalty) ** 0.5
    momentum = (sqrt_condition - 1) / (sqrt_condition + 1)
    coefficients = torch.zeros_like(gram[..., : batch.classes.shape[1]])
    lookahead = coefficients
    for _ in range(ceil(ERROR_EXPONENT * sqrt_condition)):
        gradient = compute_logit_gradients(gram @ lookahead, batch) + penalty * lookahead
        updated = lookahead - gradient / max_curvature
        lookahead = updated.lerp(coefficients, -momentum)
        coefficients = updated
    return query @ (support.mT @ coefficients)
