"""Loaders convert sample indices to tensors: pixels for a backbone, or precomputed features."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from data_prep.episodes.indices import EpisodeIndices
from data_prep.episodes.pool import QUARTER_TURNS, SamplePool
from learners.data.batching import get_batch_size

MAX_RESIDENT_FRACTION = 0.25  # Of the free GPU memory.
UPLOAD_CHUNK_ROWS = 1024
CPU_FEATURE_BATCH_SIZE = 512  # Small enough to stay in a core's cache.
GPU_FEATURE_BATCH_SIZE = 4096


class EpisodeLoader:
    """Reads the samples of `pool` from a table, using only tensor operations.

    Args:
        values: The table, of shape (rows, ...).
        positions: Shape (1, samples), the row of each sample. With SMOTE, shape (2, samples),
            where the second entry is the row of the sample's neighbor.
    """

    def __init__(
        self, pool: SamplePool, device: torch.device, values: Tensor, positions: np.ndarray
    ) -> None:
        self.pool = pool
        self.device = device
        self.values = values
        self.is_resident = values.device.type == device.type
        self._positions = torch.from_numpy(positions).to(values.device)
        self._interpolation_weights = self.to_device(pool.step)

    @property
    def sample_batch_size(self) -> int:
        """The number of samples in a forward pass without gradients."""
        return CPU_FEATURE_BATCH_SIZE if self.device.type == "cpu" else GPU_FEATURE_BATCH_SIZE

    def get_episode_batch_size(self, episodes: EpisodeIndices) -> int:
        """Return how many of `episodes` to evaluate together, with minimal padding."""
        if self.values.ndim > 2:  # Images or feature maps.
            return 1
        sample_count = episodes.support[0].size + episodes.query[0].size
        max_size = max(self.sample_batch_size // sample_count, 1)
        return math.ceil(len(episodes) / math.ceil(len(episodes) / max_size))

    def to_device(self, array: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), device=self.device)

    def read_rows(self, samples: Tensor) -> Tensor:
        """Return the table rows, (1 or 2, samples, ...), for indices on the table's device."""
        positions = self._positions.index_select(1, samples)
        return self.values.index_select(0, positions.flatten()).unflatten(0, positions.shape)

    def decode_rows(self, rows: Tensor, samples: Tensor) -> Tensor:
        """Convert the result of `read_rows` to inputs. Both arguments are on `device`."""
        if len(rows) == 1:
            return rows[0]
        weights = self._interpolation_weights.index_select(0, samples)
        return rows[0].lerp(rows[1], weights.view(-1, *[1] * (rows.ndim - 2)))

    def load_samples(self, indices: np.ndarray) -> Tensor:
        """Return the inputs for host indices of any shape. This call cannot be captured."""
        samples = torch.tensor(indices.ravel(), dtype=torch.int64)
        rows = self.read_rows(samples.to(self.values.device)).to(self.device)
        return self.decode_rows(rows, samples.to(self.device)).unflatten(0, indices.shape)


class ImageLoader(EpisodeLoader):
    """Loads (channels, size, size) pixels from a uint8 store of (rows, size, size, channels)."""

    def __init__(self, pool: SamplePool, device: torch.device, store: np.ndarray) -> None:
        super().__init__(pool, device, *_place_table(store, _get_store_rows(pool), device))
        self._is_rotated = bool(pool.turns.any())
        if self._is_rotated:
            pixels = np.arange(store.shape[1] * store.shape[2]).reshape(store.shape[1:3])
            orders = [np.rot90(pixels, turns).ravel() for turns in range(QUARTER_TURNS)]
            self._pixel_orders = self.to_device(np.stack(orders))
            self._quarter_turns = self.to_device(pool.turns.astype(np.int64))

    @property
    def sample_batch_size(self) -> int:
        return get_batch_size(self.device)

    def decode_rows(self, rows: Tensor, samples: Tensor) -> Tensor:
        if self._is_rotated:
            turns = self._quarter_turns.index_select(0, samples)
            pixels = rows.flatten(2, 3)
            orders = self._pixel_orders.index_select(0, turns)[..., None].expand_as(pixels)
            rows = pixels.gather(2, orders).view_as(rows)
        return super().decode_rows(rows.movedim(-1, 2).float(), samples)


class FeatureLoader(EpisodeLoader):
    """Loads features from a `table` of shape (len(store_rows), quarter turns, feature_dim)."""

    def __init__(
        self, pool: SamplePool, device: torch.device, table: np.ndarray, store_rows: np.ndarray
    ) -> None:
        table_rows = np.full(store_rows.max() + 1, len(store_rows))
        table_rows[store_rows] = np.arange(len(store_rows))
        positions = table_rows[_get_store_rows(pool)] * table.shape[1] + pool.turns
        values = table.reshape(-1, table.shape[2])
        super().__init__(pool, device, *_place_table(values, positions, device))


def load_images(store: np.ndarray, rows: np.ndarray, device: torch.device) -> Tensor:
    """Return pixels from 0 to 255, of shape (rows, channels, size, size)."""
    return torch.from_numpy(store[rows]).to(device).permute(0, 3, 1, 2).float()


def _get_store_rows(pool: SamplePool) -> np.ndarray:
    return np.stack([pool.row, pool.partner] if pool.step.any() else [pool.row])


def _place_table(
    table: np.ndarray, positions: np.ndarray, device: torch.device
) -> tuple[Tensor, np.ndarray]:
    """Copy the referenced rows to `device` if they fit. Return the table and its positions."""
    with warnings.catch_warnings(action="ignore"):  # The memory map is read-only.
        host_table = torch.from_numpy(table)
    if device.type == "cpu":
        return host_table, positions
    used_rows, compact_positions = np.unique(positions, return_inverse=True)
    if device.type == "cuda":
        free_bytes = torch.cuda.mem_get_info(device)[0]
        if len(used_rows) * table[0].nbytes > MAX_RESIDENT_FRACTION * free_bytes:
            return host_table, positions
    values = host_table.new_empty((len(used_rows), *table.shape[1:]), device=device)
    for start in range(0, len(used_rows), UPLOAD_CHUNK_ROWS):
        chunk = slice(start, start + UPLOAD_CHUNK_ROWS)
        values[chunk] = torch.from_numpy(table[used_rows[chunk]])
    return values, compact_positions
