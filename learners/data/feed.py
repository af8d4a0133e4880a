"""Builds episode batches from tensors at fixed device addresses, as CUDA graphs require."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from data_prep.episodes.indices import EpisodeIndices
from learners.data.batch import EpisodeBatch
from learners.data.loaders import EpisodeLoader


class EpisodeFeed:
    """`seek` does all host work for a batch. `read_batch` then uses only device tensors.

    Data that are not resident on the device are staged through pinned memory. The copy is
    asynchronous, so the host prefetches the next batches while the device computes.

    Args:
        batch_size: Episodes per batch. The last batch is padded with copies of the last episode.
        sample_deformations: Returns `EpisodeBatch.deformations` for some of the episodes.
    """

    def __init__(
        self,
        loader: EpisodeLoader,
        episodes: EpisodeIndices,
        batch_size: int,
        sample_deformations: Callable[[EpisodeIndices], np.ndarray] | None = None,
    ) -> None:
        self.loader = loader
        self.episodes = episodes
        self.batch_size = batch_size
        self._sample_deformations = sample_deformations
        columns = [episodes.classes, episodes.answers, episodes.support, episodes.query]
        if episodes.unlabelled is not None:
            columns.append(episodes.unlabelled)
        self._widths = [column[0].size for column in columns]
        flat_columns = [column.reshape(len(episodes), column[0].size) for column in columns]
        table = np.concatenate(flat_columns, axis=1, dtype=np.int64)
        self._host_table = torch.from_numpy(np.pad(table, ((0, batch_size - 1), (0, 0)), "edge"))
        self._device_table = self._host_table.to(loader.device)
        self._indices = self._device_table[:batch_size].clone()
        self._first_sample_column = sum(self._widths[:2])
        self._staged: dict[str, Tensor] = {}

    def seek(self, start: int) -> None:
        """Select the batch that begins at episode `start`."""
        stop = start + self.batch_size
        self._indices.copy_(self._device_table[start:stop])
        if not self.loader.is_resident:
            samples = self._host_table[start:stop, self._first_sample_column :]
            rows = self.loader.read_rows(samples.flatten())
            self._stage("rows", rows.unflatten(1, samples.shape))
        if self._sample_deformations:
            selected = self.episodes[np.arange(start, stop).clip(max=len(self.episodes) - 1)]
            self._stage("deformations", torch.from_numpy(self._sample_deformations(selected)))

    def read_batch(self, part: slice = slice(None)) -> EpisodeBatch:
        """Return the selected batch, or `part` of its episodes."""
        indices = self._indices[part]
        classes, query_labels, *_ = indices.split(self._widths, dim=1)
        samples = indices[:, self._first_sample_column :].flatten()
        if self.loader.is_resident:
            rows = self.loader.read_rows(samples)
        else:
            rows = self._staged["rows"][:, part].flatten(1, 2)
        inputs = self.loader.decode_rows(rows, samples).unflatten(0, (len(indices), -1))
        support, query, *unlabelled = inputs.split(self._widths[2:], dim=1)
        return EpisodeBatch(
            support=support.unflatten(1, self.episodes.support.shape[1:]),
            query=query,
            answers=query_labels,
            classes=classes,
            unlabelled=unlabelled[0] if unlabelled else None,
            deformations=self._staged["deformations"][part] if self._sample_deformations else None,
        )

    def _stage(self, name: str, values: Tensor) -> None:
        if name not in self._staged:
            self._staged[name] = torch.empty_like(values, device=self.loader.device)
        buffer = self._staged[name]
        buffer.copy_(values.pin_memory() if buffer.is_cuda else values, non_blocking=True)
