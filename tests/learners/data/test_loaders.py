import numpy as np
import pytest

from data_prep.cache import load_memmap
from data_prep.episodes.indices import EpisodeShape
from data_prep.episodes.pool import SamplePool
from data_prep.episodes.sampler import add_unlabelled_samples, sample_episodes
from data_prep.episodes.smote import add_smote_samples
from learners.data.feed import EpisodeFeed
from learners.data.loaders import FeatureLoader, ImageLoader
from tests.builders import every_device


@pytest.fixture(scope="module")
def pool(phantom):
    oversampled = add_smote_samples(
        SamplePool.from_table(phantom.table), phantom.store, allow_in_query=True
    )
    return oversampled.add_rotations(14, as_new_classes=False)


def compute_expected_images(store, pool, samples):
    images = []
    for sample in samples.ravel():
        first = store[pool.row[sample]].astype(np.float32)
        blend = first + pool.step[sample] * (store[pool.partner[sample]] - first)
        images.append(np.rot90(blend, pool.turns[sample]).transpose(2, 0, 1))
    return np.reshape(images, (*samples.shape, *images[0].shape))


@every_device
@pytest.mark.parametrize("is_resident", [True, False])
def test_feed_blends_rotates_and_pads_images(phantom, pool, device, is_resident, monkeypatch):
    store = load_memmap(phantom.store)
    monkeypatch.setattr("learners.data.loaders.MAX_RESIDENT_FRACTION", float(is_resident))
    loader = ImageLoader(pool, device, store)
    loader.is_resident = is_resident
    episodes = add_unlabelled_samples(
        pool, sample_episodes(pool, EpisodeShape(3, 2, 4), 5, 0, ""), 2, 0
    )
    assert pool.step[episodes.query].any() and pool.turns[episodes.query].any()
    feed = EpisodeFeed(loader, episodes, batch_size=3)
    for start, indices in ((0, [0, 1, 2]), (3, [3, 4, 4])):
        feed.seek(start)
        batch = feed.read_batch()
        expected = episodes[np.array(indices)]
        for name in ("support", "query", "unlabelled"):
            images = compute_expected_images(store, pool, getattr(expected, name))
            np.testing.assert_allclose(getattr(batch, name).cpu(), images, atol=1e-3)
        assert batch.answers.tolist() == expected.answers.tolist()
        assert batch.classes.tolist() == expected.classes.tolist()
        assert feed.read_batch(slice(1, 2)).query.equal(batch.query[1:2])


@every_device
def test_feature_loader_selects_the_row_and_the_rotation(pool, device):
    store_rows = np.unique(pool.row)[::-1].copy()
    table = (10 * store_rows[:, None, None] + np.arange(4)[:, None]).astype(np.float32)
    features = FeatureLoader(pool, device, table, store_rows).load_samples(np.arange(len(pool)))
    expected = 10 * (pool.row + pool.step * (pool.partner - pool.row)) + pool.turns
    np.testing.assert_allclose(features.cpu()[:, 0], expected, rtol=1e-5)
