"""Computes the feature table of a frozen backbone."""

from functools import lru_cache

import numpy as np
import torch

from learners.backbones.factory import create_frozen_backbone
from learners.backbones.modules import Backbone
from learners.backbones.spec import BackboneSpec
from learners.data.batching import get_batch_size
from learners.data.loaders import load_images
from learners.precision import Precision

REVISION = 1


@torch.no_grad()
def extract_features(
    spec: BackboneSpec,
    precision: Precision,
    store: np.ndarray,
    rows: np.ndarray,
    turn_count: int,
    device: torch.device,
) -> np.ndarray:
    """Return the features of `rows` of `store`, of shape (rows, turn_count, feature_dim).

    Args:
        turn_count: 1, or 4 to include each image rotated by 90, 180 and 270 degrees.
    """
    torch.set_num_threads(1)
    backbone = _load_backbone(spec, precision, device)
    row_count = get_batch_size(device) // turn_count
    features = []
    for start in range(0, len(rows), row_count):
        images = load_images(store, rows[start : start + row_count], device)
        rotated = [images.rot90(turns, (-2, -1)) for turns in range(turn_count)]
        features.append(backbone(torch.stack(rotated, dim=1)))
    return torch.cat(features).cpu().numpy()


@lru_cache(maxsize=1)  # A worker extracts consecutive chunks with the same backbone.
def _load_backbone(spec: BackboneSpec, precision: Precision, device: torch.device) -> Backbone:
    return create_frozen_backbone(spec, precision).to(device)
