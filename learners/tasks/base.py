"""The interface of a task: its targets, head, losses and capabilities."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from data_prep.episodes.indices import EpisodeIndices
from data_prep.registry import Registry
from learners.data.batch import EpisodeBatch
from learners.data.feed import EpisodeFeed
from learners.data.loaders import EpisodeLoader
from learners.metrics.scorers import SCORERS, Scorer
from learners.rates import Rate

CLASSIFICATION = ("classification",)
SEGMENTATION = ("segmentation",)
REGISTRATION = ("registration", "atlas_registration")


class Task(ABC):
    """A value of the sweep key `task`. Each module of this package registers an instance.

    Callers read the attribute for their decision and never test which task they have. The
    defaults describe a task with one output vector per image.
    """

    name: ClassVar[str]

    # Planning
    uses_masks: ClassVar[bool] = False
    """If true, the datasets must have masks; otherwise they must have none."""
    needs_dense_backbone: ClassVar[bool] = False
    """The backbone must output a feature vector per pixel instead of per image."""
    supports_frozen_backbone: ClassVar[bool] = True
    supports_pretraining: ClassVar[bool] = True
    fixed_ways: ClassVar[int | None] = None
    """The number of classes in every episode, or None if the key `ways` sets it."""
    ignored_keys: ClassVar[frozenset[str]] = frozenset()
    """Sweep keys that have no effect, and therefore do not multiply the grid."""
    method_defaults: ClassVar[dict[str, Any]] = {}
    """Overrides the defaults of method keys."""
    inner_lr_ranges: ClassVar[dict[str, Rate]] = {}
    """Overrides the default and the search range of `inner_lr`, by inner optimizer."""
    augmentations: ClassVar[tuple[str, ...]] = ()
    """The supported keys of `AUGMENTATIONS`."""

    # Adaptation
    adapts_per_query: ClassVar[bool] = False
    """Adaptation needs no labels, so the learner adapts to each query itself."""
    supports_centering: ClassVar[bool] = False
    """A zero-initialized head can read features from which the support mean is subtracted."""
    has_adaptation_curve: ClassVar[bool] = True
    """Evaluation also scores each inner step. This requires `reduce_outputs` to be the identity."""

    # Reporting and prediction
    has_mask_figures: ClassVar[bool] = False
    """The report shows `get_figure_arrays` instead of embeddings and saliency maps."""
    predicts_images: ClassVar[bool] = False
    """Prediction writes a directory of image files instead of a table."""
    notes: ClassVar[tuple[str, ...]] = ()
    """Sentences that the report prints with the scores."""

    @property
    def scorer(self) -> Scorer:
        return SCORERS[self.name]

    def create_feed(
        self, loader: EpisodeLoader, episodes: EpisodeIndices, batch_size: int
    ) -> EpisodeFeed:
        return EpisodeFeed(loader, episodes, batch_size)

    def build_batch(self, stored: EpisodeBatch) -> EpisodeBatch:
        """Split a batch from the feed into inputs and targets, using only device tensors.

        Args:
            stored: Samples as in the image store. A mask is the last channel, from 0 to 255.
        """
        return stored

    def load_batch(self, loader: EpisodeLoader, episodes: EpisodeIndices) -> EpisodeBatch:
        """Return all of `episodes` as one batch. This call cannot be captured."""
        feed = self.create_feed(loader, episodes, len(episodes))
        feed.seek(0)
        return self.build_batch(feed.read_batch())

    def get_inputs(self, stored: Tensor) -> Tensor:
        """Return the channels of stored samples that a network receives."""
        return stored

    def add_targets(
        self, embedded: EpisodeBatch, loader: EpisodeLoader, episodes: EpisodeIndices
    ) -> EpisodeBatch:
        """Add the targets that are stored with the images to a batch of their embeddings."""
        return embedded

    @abstractmethod
    def count_head_outputs(self, ways: int) -> int:
        """Return the output dimension of a linear head."""

    def compute_head_outputs(self, features: Tensor, head: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the task's outputs, of shape (episodes, samples, ...).

        Args:
            features: Shape (episodes, samples, ..., feature_dim).
            head: A linear map of the last dimension to `count_head_outputs` values.
        """
        return head(features)

    @abstractmethod
    def compute_query_loss(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        """Return the loss of each episode, of shape (episodes,).

        Args:
            outputs: Shape (episodes, queries, ...).
        """

    @abstractmethod
    def compute_support_loss(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        """Return the loss of each episode, of shape (episodes,).

        Args:
            outputs: Shape (episodes, ways * shots, ...).
        """

    def reduce_outputs(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        """Reduce query outputs to the scorer's input, of shape (episodes, queries, values)."""
        return outputs

    def get_figure_arrays(self, outputs: Tensor, batch: EpisodeBatch) -> dict[str, Tensor]:
        """Return arrays for `figures.npz`. Required if `has_mask_figures` is true.

        Returns:
            At least `pixels` (the image), `true` (the target mask) and `found` (the predicted
            mask), each of shape (episodes, queries, size, size).
        """
        raise NotImplementedError

    def merge_query_into_support(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Return a training batch whose support set also contains its queries."""
        return batch


class DenseTask(Task):
    """A task with an output per pixel, whose episodes each contain one structure."""

    uses_masks = True
    needs_dense_backbone = True
    supports_frozen_backbone = False
    supports_pretraining = False
    fixed_ways = 1
    ignored_keys = frozenset({"ways", "train_ways", "smote"})
    has_adaptation_curve = False
    has_mask_figures = True
    predicts_images = True


TASKS: Registry[Task] = Registry("task", "learners.tasks")
