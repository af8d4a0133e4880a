import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from data_prep.episodes.indices import EpisodeIndices
from learners.metrics.classification import compute_scores, get_metric_names


def build_episodes(classes, queries_per_class):
    classes = np.array(classes)
    episode_count, ways = classes.shape
    query_labels = np.tile(np.arange(ways).repeat(queries_per_class), (episode_count, 1))
    return EpisodeIndices(classes, None, None, query_labels)


def compute_sklearn_metrics(logits, labels, grades):
    predicted = logits.argmax(1)
    probabilities = softmax(logits, axis=1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted, average="macro", zero_division=0
    )
    auroc = np.mean(
        [metrics.roc_auc_score(labels == way, probabilities[:, way]) for way in range(len(grades))]
    )
    f1_of_means = 2 * precision * recall / (precision + recall) if recall else 0
    kappa = metrics.cohen_kappa_score(
        grades[labels], grades[predicted], labels=range(5), weights="quadratic"
    )
    return [recall, precision, f1, auroc, (labels == predicted).mean(), f1_of_means, kappa]


@given(st.integers(0, 10_000), st.integers(2, 5))
def test_rule_5_scores_equal_scikit_learn_metrics_averaged_over_episodes(seed, ways):
    rng = np.random.default_rng(seed)
    episodes = build_episodes([rng.permutation(5)[:ways] for _ in range(2)], 3)
    logits = rng.normal(size=(2, 4, ways))[:, rng.integers(4, size=3 * ways)]  # With ties.
    episode_metrics = [
        compute_sklearn_metrics(*episode)
        for episode in zip(logits, episodes.answers, episodes.classes, strict=True)
    ]
    names = get_metric_names(is_ordinal=True)
    expected = dict(zip(names, np.mean(episode_metrics, axis=0), strict=True))
    assert compute_scores(logits, episodes, is_ordinal=True).overall == pytest.approx(expected)


def test_rule_5_class_scores_average_the_episodes_that_contain_the_class():
    first_way_logits = np.tile([1.0, 0.0], (3, 2, 1))
    episodes = build_episodes([[7, 2], [7, 4], [4, 2]], 1)
    scores = compute_scores(first_way_logits, episodes, is_ordinal=False)
    recalls = {label: values["recall"] for label, values in scores.per_class.items()}
    assert recalls == {7: 1, 4: 0.5, 2: 0}
    assert scores.per_class[2]["precision"] == 0


def test_auroc_ranks_predictions_when_all_probabilities_round_to_one():
    logits = np.array([[[900, 0], [800, 0], [700, 0], [600, 0]]], np.float32)
    scores = compute_scores(logits, build_episodes([[0, 1]], 2), is_ordinal=False)
    assert scores.overall["auroc"] == 1
