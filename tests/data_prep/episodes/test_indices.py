import numpy as np

from data_prep.episodes.indices import sample_minibatches
from tests.builders import create_pool


def test_sample_minibatches_uses_every_image_once_per_epoch():
    pool = create_pool([3] * 8 + [5] * 4, range(12))
    batches = sample_minibatches(pool, 4, 6, seed=0)
    assert np.bincount(batches.query.ravel()).tolist() == [2] * 12
    assert (pool.classes[batches.answers] == pool.label[batches.query]).all()
