"""Classifiers that use only metadata, evaluated on the same episodes as the methods.

If such a baseline scores well, the classes differ in acquisition or in patient population, and a
method's score can come from that shortcut instead of from the disease.
"""

import numpy as np
import pandas as pd

from data_prep.episodes.indices import EpisodeIndices

COMBINED_BASELINE_NAME = "all metadata"
EPISODE_BATCH_SIZE = 1000
TIE_TOLERANCE = 1e-9


class MetadataBaselines:
    """Nearest-class-mean classifiers on each metadata column, and on all columns combined."""

    def __init__(self, metadata: pd.DataFrame) -> None:
        self.features = {str(name): _encode_column(column) for name, column in metadata.items()}
        if len(self.features) > 1:
            self.features[COMBINED_BASELINE_NAME] = np.hstack(list(self.features.values()))

    def compute_query_accuracies(self, name: str, episodes: EpisodeIndices) -> np.ndarray:
        """Return (episodes, queries) expected accuracies, with ties broken uniformly at random."""
        features = self.features[name]
        accuracies = []
        for offset in range(0, len(episodes), EPISODE_BATCH_SIZE):
            batch = episodes[offset : offset + EPISODE_BATCH_SIZE]
            means = features[batch.support].mean(2)
            logits = 2 * features[batch.query] @ means.mT - np.square(means).sum(2)[:, None]
            is_nearest = logits >= logits.max(-1, keepdims=True) - TIE_TOLERANCE
            is_correct = np.take_along_axis(is_nearest, batch.answers[..., None], -1)[..., 0]
            accuracies.append(is_correct / is_nearest.sum(-1))
        return np.concatenate(accuracies)


def _encode_column(column: pd.Series) -> np.ndarray:
    """Encode `column` with a total variance of 1. Missing numbers are imputed with the mean."""
    is_numeric = pd.api.types.is_numeric_dtype(column)
    values = column.to_frame() if is_numeric else pd.get_dummies(column, dtype=float)
    centered = (values - values.mean()).fillna(0).to_numpy(float)
    return np.asarray(centered / np.sqrt(centered.var(0).sum()))
