import numpy as np
import pandas as pd
import pytest

from data_prep.episodes.feasibility import validate_episode_shape
from data_prep.episodes.indices import EpisodeShape
from data_prep.episodes.sampler import sample_episodes
from data_prep.errors import InputError
from tests.builders import create_pool

VIEWS = pd.Series(["AP"] * 11 + ["PA"] + ["AP"] * 6 + ["PA"] * 6 + [None] * 2 + ["PA"] * 10)
POOL = create_pool(np.arange(36) // 12, np.arange(36) // 2).stratify_by(VIEWS)


def test_sample_episodes_uses_one_stratum_and_its_feasible_classes_when_matched():
    episodes = sample_episodes(POOL, EpisodeShape(2, 2, 2), 400, 0, "test")
    sample_indices = np.concatenate([episodes.support.reshape(400, -1), episodes.query], axis=1)
    views_and_classes = [
        (*set(VIEWS[indices]), *sorted(classes))
        for indices, classes in zip(sample_indices, episodes.classes, strict=True)
    ]
    assert set(views_and_classes) == {("AP", 0, 1), ("PA", 1, 2)}
    assert views_and_classes[:100].count(("AP", 0, 1)) == pytest.approx(50, abs=15)
    query_classes = np.take_along_axis(episodes.classes, episodes.answers, 1)
    assert (POOL.label[episodes.query] == query_classes).all()
    patient_ids = sample_indices // 2
    assert not (patient_ids[:, :4, None] == patient_ids[:, None, 4:]).any()


def test_feasibility_check_rejects_shape_when_no_stratum_has_enough_samples():
    with pytest.raises(InputError, match="match_on: no value"):
        validate_episode_shape(POOL, EpisodeShape(2, 4, 4), "abc", "test")
