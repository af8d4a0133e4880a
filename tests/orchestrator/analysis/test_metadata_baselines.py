import numpy as np
import pandas as pd

from data_prep.episodes.indices import EpisodeIndices
from orchestrator.analysis.metadata_baselines import MetadataBaselines


def test_baselines_detect_shortcut_and_score_ties_at_chance_level():
    metadata = pd.DataFrame(
        {"view": ["AP", "AP", "PA", "PA"], "sex": list("FMFM"), "age": [30, 70, 60, None]}
    )
    episodes = EpisodeIndices(*map(np.array, ([[0, 1]], [[[0], [2]]], [[1, 3]], [[0, 1]])))
    baselines = MetadataBaselines(metadata)
    recalls = {
        name: baselines.compute_query_accuracies(name, episodes).mean()
        for name in baselines.features
    }
    assert recalls == {"view": 1, "sex": 0.5, "age": 0.5, "all metadata": 0.5}
