import pytest

from data_prep.episodes.feasibility import validate_episode_shape
from data_prep.episodes.indices import EpisodeShape
from data_prep.errors import InputError
from tests.builders import create_pool


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (EpisodeShape(2, 20, 10), "Hernia has 27 images"),
        (EpisodeShape(2, 5, 5), "Hernia has 27 images of 1 patients"),
        (EpisodeShape(3, 1, 1), "need 3 test classes, but there are 2"),
    ],
)
def test_validate_episode_shape_names_the_cause_when_the_pool_is_too_small(shape, message):
    pool = create_pool([0] * 40 + [1] * 27, [*range(40), *[99] * 27])
    with pytest.raises(InputError, match=message):
        validate_episode_shape(pool, shape, ["Edema", "Hernia"], "test")
