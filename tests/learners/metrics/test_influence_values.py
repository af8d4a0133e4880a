import numpy as np
import pytest

from data_prep.episodes.indices import EpisodeIndices
from learners.metrics.classification import compute_influence_values, compute_scores


@pytest.mark.parametrize("metric", ["recall", "precision", "f1", "auroc", "f1_of_means", "kappa"])
def test_influence_values_predict_score_change_when_query_is_replaced(metric):
    rng = np.random.default_rng(0)
    query_labels = np.arange(3).repeat(4)[None]
    episodes = EpisodeIndices(np.array([[0, 1, 2]]), None, None, query_labels)
    logits = rng.normal(size=(1, 12, 3))
    logits[0, 0] = 0, 2, 0.5
    corrected_logits = logits.copy()
    corrected_logits[0, 0] = 3, 0.2, 0
    old_scores, old_values = compute_influence_values(metric, logits, episodes)
    new_scores, new_values = compute_influence_values(metric, corrected_logits, episodes)
    assert old_scores[0] == pytest.approx(
        compute_scores(logits, episodes, is_ordinal=True).overall[metric]
    )
    value_change = new_values[0, 0] - old_values[0, 0]
    assert value_change / 12 == pytest.approx(new_scores[0] - old_scores[0])
