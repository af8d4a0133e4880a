"""A batch of episodes as tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class EpisodeBatch:
    """Episodes as tensors. A sample is (channels, size, size) pixels from 0 to 255, or a feature
    vector if the backbone is frozen or the batch is embedded."""

    support: Tensor
    """Shape (episodes, ways, shots, ...)."""
    query: Tensor
    """Shape (episodes, queries, ...)."""
    answers: Tensor
    """Shape (episodes, queries, ...): the query targets. In classification, each is an index into
    `classes`; other tasks define their targets in `Task.build_batch`."""
    classes: Tensor
    """Shape (episodes, ways): the dataset label of each way."""
    weights: Tensor | None = None
    """Shape (episodes, ways, shots), summing to 1 in each class. Set if the classes differ in size,
    in which case the smaller ones repeat their images."""
    unlabelled: Tensor | None = None
    """Shape (episodes, unlabeled samples, ...)."""
    masks: Tensor | None = None
    """Shape (episodes, ways, shots, ...): the support masks."""
    soft_targets: Tensor | None = None
    """Shape (episodes, queries, ways), after mixup or CutMix. `answers` is the dominant class."""
    deformations: Tensor | None = None
    """Shape (episodes, support and queries, 4, size, size), for registration to known deformations:
    the x and y displacement, additive noise, and the gamma of the intensities."""

    @property
    def flat_support(self) -> Tensor:
        """Shape (episodes, ways * shots, ...)."""
        return self.support.flatten(1, 2)

    @cached_property
    def support_mean(self) -> Tensor:
        """Shape (episodes, 1, ...): the mean of the class means."""
        return self.class_means(self.support).mean(1, keepdim=True)

    @cached_property
    def centered_support(self) -> Tensor:
        return self.flat_support - self.support_mean

    @cached_property
    def labels(self) -> Tensor:
        """Shape (ways * shots, ways): the one-hot support labels, the same in every episode."""
        _, ways, shots = self.support.shape[:3]
        return self._create_identity(ways).repeat_interleave(shots, dim=0)

    @cached_property
    def sample_weights(self) -> Tensor:
        """Shape (episodes, ways * shots): class-balanced support weights that sum to 1."""
        episode_count, ways, shots = self.support.shape[:3]
        if self.weights is None:
            return self.support.new_full((episode_count, ways * shots), 1 / (ways * shots))
        return self.weights.flatten(1) / ways

    @property
    def targets(self) -> Tensor:
        """Shape (episodes, queries, ways): the query labels as probabilities."""
        if self.soft_targets is None:
            return self._create_identity(self.classes.shape[1])[self.answers]
        return self.soft_targets

    @property
    def support_masks(self) -> Tensor:
        """Shape (episodes, ways * shots, ...)."""
        assert self.masks is not None
        return self.masks.flatten(1, 2)

    def class_means(self, values: Tensor) -> Tensor:
        """Average `values`, of shape (episodes, ways, shots, ...), over the shots."""
        if self.weights is None:
            return values.mean(2)
        return torch.einsum("ews,ews...->ew...", self.weights, values)

    def apply_network(self, network: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Return the support and query outputs of one forward pass, with the support set first."""
        support_shape = self.support.shape[1:3]
        outputs = network(torch.cat([self.flat_support, self.query], dim=1))
        support, query = outputs.split([support_shape.numel(), self.query.shape[1]], dim=1)
        return support.unflatten(1, support_shape), query

    def _create_identity(self, size: int) -> Tensor:
        return torch.eye(size, dtype=self.query.dtype, device=self.query.device)
