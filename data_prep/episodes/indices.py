"""Episodes as arrays of indices into a `SamplePool`."""

import math
from dataclasses import dataclass

import numpy as np

from data_prep.episodes.pool import SamplePool
from data_prep.seeding import create_rng


@dataclass(frozen=True)
class EpisodeShape:
    ways: int
    shots: int
    queries: int
    shots_in: str = "images"
    """With `patients`, the shots of a class come from distinct patients."""

    @property
    def images(self) -> int:
        """The number of support and query images in one episode."""
        return self.ways * (self.shots + self.queries)


@dataclass(frozen=True, eq=False)
class EpisodeIndices:
    """A sequence of episodes. The field names are the array names of `predictions.npz`."""

    classes: np.ndarray
    """(episodes, ways): the dataset label of each way."""
    support: np.ndarray
    """(episodes, ways, shots): indices into the pool."""
    query: np.ndarray
    """(episodes, ways * queries): indices into the pool."""
    answers: np.ndarray
    """(episodes, ways * queries): the way index of each query."""
    unlabelled: np.ndarray | None = None
    """(episodes, count): more samples of the episode's classes, for semi-supervised methods."""

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: slice | np.ndarray) -> "EpisodeIndices":
        return EpisodeIndices(
            **{name: array[index] for name, array in vars(self).items() if array is not None}
        )


def sample_shuffled_epochs(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the first `count` values of consecutive permutations of `range(size)`."""
    return np.concatenate([rng.permutation(size) for _ in range(math.ceil(count / size))])[:count]


def sample_minibatches(
    pool: SamplePool, batch_size: int, batch_count: int, seed: int
) -> EpisodeIndices:
    """Return shuffled minibatches, as episodes over all classes with an empty support set."""
    rng = create_rng("minibatches", seed)
    order = sample_shuffled_epochs(len(pool), batch_count * batch_size, rng)
    query = order.reshape(batch_count, batch_size)
    return EpisodeIndices(
        classes=np.tile(pool.classes, (batch_count, 1)),
        support=np.empty((batch_count, len(pool.classes), 0), np.int64),
        query=query,
        answers=np.searchsorted(pool.classes, pool.label[query]),
    )
