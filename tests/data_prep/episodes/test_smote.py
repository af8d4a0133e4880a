import sys
from types import ModuleType

import numpy as np

from data_prep.cache import load_memmap
from data_prep.episodes.pool import SamplePool
from data_prep.episodes.smote import add_smote_samples
from learners.data.loaders import ImageLoader
from tests.builders import CPU


def test_add_smote_samples_matches_imbalanced_learn(phantom, monkeypatch):
    # No imbalanced-learn supports scikit-learn 1.10 yet. SMOTE needs neither of these parts.
    monkeypatch.setitem(sys.modules, "imblearn.ensemble", ModuleType("imblearn.ensemble"))
    monkeypatch.setattr("sklearn.utils.validation._is_pandas_df", lambda _: False, raising=False)
    from imblearn.over_sampling import SMOTE

    class_sizes = phantom.table["label"].value_counts()
    minority_label = class_sizes.index[-1]
    table = phantom.table[phantom.table["label"].isin([class_sizes.index[0], minority_label])]
    pixels = load_memmap(phantom.store).reshape(len(phantom.table), -1).astype(np.float64)
    reference = SMOTE(random_state=0)
    _, expected_labels = reference.fit_resample(pixels[table.index], table["label"].to_numpy())

    pool = add_smote_samples(SamplePool.from_table(table), phantom.store, allow_in_query=False)
    assert np.bincount(pool.label).tolist() == np.bincount(expected_labels).tolist()

    minority_rows = table.index[table["label"] == minority_label].to_numpy()
    synthetic = np.flatnonzero(~pool.queryable)
    sources = pixels[pool.row[synthetic]]
    neighbor_rows = minority_rows[reference.nn_k_.kneighbors(sources, return_distance=False)]
    assert (neighbor_rows[:, 1:] == pool.partner[synthetic, None]).any(1).all()

    targets = pixels[pool.partner[synthetic]]
    expected = sources + pool.step[synthetic, None] * (targets - sources)
    loader = ImageLoader(pool, CPU, load_memmap(phantom.store))
    np.testing.assert_allclose(loader.load_samples(synthetic).flatten(1), expected, atol=1e-3)
