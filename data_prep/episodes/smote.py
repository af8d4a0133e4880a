"""SMOTE (Chawla et al., JAIR 2002), as row pairs and weights that loaders interpolate per batch."""

import numpy as np

from data_prep.cache import load_memmap, load_or_compute_array
from data_prep.episodes.pool import SamplePool
from data_prep.hashing import compute_digest
from data_prep.seeding import create_rng

NEIGHBOR_COUNT = 5


def count_smote_samples(labels: np.ndarray) -> dict[int, int]:
    """Return the number of samples that each class needs to reach the size of the largest."""
    classes, counts = np.unique(labels, return_counts=True)
    return dict(zip(classes.tolist(), (counts.max() - counts).tolist(), strict=True))


def add_smote_samples(
    pool: SamplePool, store_key: str, *, allow_in_query: bool, excluded_label: int | None = None
) -> SamplePool:
    """Oversample each class of `pool` to the size of the largest class with SMOTE.

    Args:
        store_key: Cache key of the images whose pixel distances define the neighbors.
        allow_in_query: Whether synthetic samples can be in a query set.
        excluded_label: A class that is not oversampled and does not determine the target size.
    """
    pools = [pool]
    for label, count in count_smote_samples(pool.label[pool.label != excluded_label]).items():
        samples = np.flatnonzero(pool.label == label)
        if count == 0 or len(samples) < 2:
            continue
        neighbors = _find_nearest_neighbors(store_key, pool.row[samples])
        rng = create_rng("smote", label)
        source_indices = rng.integers(len(samples), size=count)
        neighbor_ranks = rng.integers(neighbors.shape[1], size=count)
        sources = samples[source_indices]
        targets = samples[neighbors[source_indices, neighbor_ranks]]
        pools.append(
            SamplePool(
                label=pool.label[sources],
                row=pool.row[sources],
                partner=pool.row[targets],
                step=rng.random(count, dtype=np.float32),
                turns=pool.turns[sources],
                patients=np.stack([pool.patients[sources, 0], pool.patients[targets, 0]], axis=1),
                queryable=np.full(count, allow_in_query),
            )
        )
    return SamplePool.concatenate(pools)


def _find_nearest_neighbors(store_key: str, rows: np.ndarray) -> np.ndarray:
    """Return, for each of `rows`, the indices into `rows` of its nearest images."""

    def search_neighbors() -> np.ndarray:
        # Deferred, because it is slow to import and rarely needed.
        from sklearn.neighbors import NearestNeighbors

        # scikit-learn sums in float64, where distances between 8-bit images are exact.
        pixels = load_memmap(store_key)[rows].reshape(len(rows), -1).astype(np.float32)
        search = NearestNeighbors(n_neighbors=min(NEIGHBOR_COUNT, len(rows) - 1), algorithm="brute")
        return np.asarray(search.fit(pixels).kneighbors(return_distance=False))

    key = f"neighbours/{compute_digest(store_key, rows, NEIGHBOR_COUNT)}.npy"
    return load_or_compute_array(key, search_neighbors)
