"""Default learning rates and their search ranges."""

from dataclasses import dataclass
from typing import Annotated, Literal

from data_prep.config import CaseInsensitive

OptimizerName = Annotated[Literal["adam", "sgd", "lion"], CaseInsensitive]


@dataclass(frozen=True)
class Rate:
    """A positive hyperparameter that tuning searches on a logarithmic scale.

    Args:
        default: The value without tuning, and in the first tuning trial.
        low: The lower bound of the search range.
        high: The upper bound of the search range.
    """

    default: float
    low: float
    high: float


_OUTER_LR_RANGES = {
    "adam": Rate(1e-3, 1e-5, 1e-1),
    "sgd": Rate(1e-2, 1e-4, 1.0),
    "lion": Rate(1e-4, 1e-6, 1e-2),
}
_PRETRAINED_OUTER_LR_RANGES = {
    "adam": Rate(1e-4, 1e-7, 1e-3),
    "sgd": Rate(1e-3, 1e-6, 1e-2),
    "lion": Rate(1e-5, 1e-8, 1e-4),
}
_INNER_LR_RANGES = {
    "sgd": Rate(1e-2, 1e-5, 1.0),
    "adam": Rate(1e-4, 1e-6, 1e-1),
    "lion": Rate(1e-4, 1e-6, 1e-1),
}
# At 0.01, five steps increase the support loss on DenseNet, MobileNet and ViT.
_PRETRAINED_INNER_LR_RANGES = _INNER_LR_RANGES | {"sgd": Rate(1e-3, 1e-6, 1e-1)}


def get_outer_lr_range(optimizer: str, *, updates_pretrained_weights: bool) -> Rate:
    ranges = _PRETRAINED_OUTER_LR_RANGES if updates_pretrained_weights else _OUTER_LR_RANGES
    return ranges[optimizer]


def get_inner_lr_range(optimizer: str, *, updates_pretrained_weights: bool = False) -> Rate:
    ranges = _PRETRAINED_INNER_LR_RANGES if updates_pretrained_weights else _INNER_LR_RANGES
    return ranges[optimizer]
