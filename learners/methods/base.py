"""The interfaces of a few-shot method: `Method` holds its sweep keys and builds its `Learner`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from data_prep.config import BaseConfig
from data_prep.errors import InputError
from data_prep.metadata.class_attributes import ClassAttributes
from data_prep.registry import Registry
from learners.backbones.modules import Backbone, PrecomputedFeatures
from learners.config import TrainingConfig
from learners.data.batch import EpisodeBatch
from learners.data.batching import apply_in_batches
from learners.precision import Precision
from learners.rates import Rate
from learners.tasks.base import CLASSIFICATION, TASKS, Task

# Method keys share one flat namespace with these keys, in sweep files, trial ids and MLflow runs.
# The layer order prevents importing most of them, so a test checks that this set is complete.
# fmt: off
RESERVED_KEYS = frozenset({
    *TrainingConfig.model_fields,
    # Cell keys
    "backbone", "frozen", "learner", "match_on", "pretrained", "pretraining", "pretraining_steps",
    "queries", "separate_patients", "shots", "shots_in", "test_episodes", "threads", "ways",
    # Experiment keys
    "clinical", "dataset", "learner_settings", "primary", "published", "score_on", "seeds", "task",
    "train_dataset", "tune",
    # Other inputs of a trial id
    "attributes", "code", "definition", "image_size", "precision", "pretrained_state", "revision",
    "seed", "weights",
})
# fmt: on


@dataclass(frozen=True)
class LearnerContext:
    """The arguments of `Method.build`."""

    backbone: Backbone | PrecomputedFeatures
    ways: int
    class_count: int
    """The number of classes in the training dataset."""
    precision: Precision
    task: str = "classification"
    attributes: ClassAttributes = ()
    """One attribute vector per class, if the method sets `uses_attributes`."""

    @property
    def width(self) -> int:
        """The dimension of the backbone's features."""
        return self.backbone.spec.width


class Learner(nn.Module, ABC):
    """Maps episodes to the outputs for their queries.

    Saved models contain the state dict, so the attribute names of a subclass's modules,
    parameters and buffers must not change.
    """

    def __init__(self, setup: LearnerContext) -> None:
        super().__init__()
        self.backbone = setup.backbone
        self.task = TASKS[setup.task]

    @property
    def frozen(self) -> bool:
        return isinstance(self.backbone, PrecomputedFeatures)

    @abstractmethod
    def forward(self, batch: EpisodeBatch) -> Tensor:
        """Return the query outputs: in classification, logits of shape (episodes, queries, ways).

        Args:
            batch: Inputs for `self.backbone`. In evaluation mode, the output for a query must not
                depend on other queries, unless the method is transductive.
        """

    def loss(self, batch: EpisodeBatch) -> Tensor:
        """Return the training loss, of shape (episodes,).

        Args:
            batch: One training episode, after augmentation.
        """
        return self.task.compute_query_loss(self(batch), batch)

    def fit(self, batch: EpisodeBatch) -> Callable[[Tensor], Tensor]:
        """Fit to the support set, and return a function from any queries to their outputs."""
        return lambda query: self(replace(batch, query=query))

    def compute_query_features(self, batch: EpisodeBatch) -> Tensor:
        """Return the backbone features of the queries, before any adaptation."""
        return self.backbone(batch.query)

    def count_parameters(self) -> int:
        """Count the parameters of the predicting network, including a frozen backbone's."""
        count = sum(parameter.numel() for parameter in self.parameters())
        return count + (self.backbone.spec.parameters if self.frozen else 0)


class EmbeddingLearner(Learner):
    """Does not update the backbone at test time, so each test image is embedded only once."""

    def embed(self, inputs: Tensor) -> Tensor:
        """Return an embedding per sample. In evaluation mode, it must depend on no other sample.

        Args:
            inputs: Images of shape (..., channels, size, size), or precomputed features of shape
                (..., feature_dim). The result has the same leading dimensions.
        """
        return self.backbone(inputs)

    @abstractmethod
    def compare(self, embedded: EpisodeBatch) -> Tensor:
        """Return the query outputs: in classification, logits of shape (episodes, queries, ways).

        Args:
            embedded: Outputs of `embed`. `support` has the shape (episodes, ways, shots, ...) and
                `query` has the shape (episodes, queries, ...).
        """

    def forward(self, batch: EpisodeBatch) -> Tensor:
        return self.compare(self.embed_batch(batch))

    def embed_batch(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Embed all samples. Training uses one pass, so that they share BatchNorm statistics."""
        embed = self.embed if self.training else partial(apply_in_batches, self.embed, dim=1)
        if batch.unlabelled is None:
            support, query = batch.apply_network(embed)
            return replace(batch, support=support, query=query)
        query_count = batch.query.shape[1]
        merged = replace(batch, query=torch.cat([batch.query, batch.unlabelled], dim=1))
        support, query = merged.apply_network(embed)
        return replace(
            batch, support=support, query=query[:, :query_count], unlabelled=query[:, query_count:]
        )

    def fit(self, batch: EpisodeBatch) -> Callable[[Tensor], Tensor]:
        embedded = self.embed_batch(batch)
        return lambda query: self.compare(replace(embedded, query=self.embed(query)))


class AdaptingLearner(Learner):
    """Takes gradient steps on the support set."""

    steps: int

    @abstractmethod
    def predict_trajectory(self, batch: EpisodeBatch) -> list[Tensor]:
        """Return the query outputs before adaptation and after each of at least `steps` steps."""


class Method(BaseConfig):
    """A value of the sweep key `learner`. Its fields are sweep keys, and enter the trial id."""

    revision: ClassVar[int] = 1
    """Increase this when a code change alters the method's results."""
    family: ClassVar[str] = "other"
    tasks: ClassVar[tuple[str, ...]] = CLASSIFICATION
    """The names of the supported tasks."""
    uses_attributes: ClassVar[bool] = False
    trains_only_backbone: ClassVar[bool] = False
    """If true, training is skipped when the backbone is frozen."""
    training_defaults: ClassVar[dict[str, Any]] = {}
    """Overrides the defaults of `TrainingConfig`."""
    ignored_training_keys: ClassVar[frozenset[str]] = frozenset()
    """Keys of `TrainingConfig` that have no effect on the method."""
    eager_reason: ClassVar[str | None] = None
    """Why the learner's steps cannot be captured as CUDA graphs."""
    capture_safe: ClassVar[bool] = False
    """A plugin sets this to have its steps captured. See docs/own-code.md."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """Reject a key that would overwrite a reserved key, and give different trials one id."""
        super().__pydantic_init_subclass__(**kwargs)
        if conflicts := sorted(RESERVED_KEYS & {*cls.model_fields, *cls.model_computed_fields}):
            raise InputError(
                f"{cls.__name__} defines keys that are reserved for sweep files and trial ids: "
                f"{', '.join(map(repr, conflicts))}. Rename them, for example to "
                f"'method_{conflicts[0]}'."
            )

    @classmethod
    def load_stored(cls, settings: dict[str, Any]) -> Self:
        """Validate the settings of a saved model, which an earlier release may have written."""
        return cls.model_validate(settings)

    @abstractmethod
    def build(self, setup: LearnerContext) -> Learner:
        """Return an untrained learner. Every key of `rates` has a value at this point.

        Args:
            setup: The backbone and the dimensions of the trial.
        """

    def rates(self) -> dict[str, Rate]:
        """Return the tunable hyperparameters. Each key names a field whose default is None."""
        return {}

    def get_task_search_space(
        self, task: Task, *, updates_pretrained_weights: bool
    ) -> dict[str, Rate]:
        """Return `rates`, with the defaults and ranges for this task and backbone."""
        return self.rates()

    def requires_training(self, *, frozen: bool) -> bool:
        """Return whether the learner has parameters to train on the base data."""
        return not (frozen and self.trains_only_backbone)

    def validate_task(self, task: str) -> str | None:
        """Return an error message if the method does not support `task`."""
        if task in self.tasks:
            return None
        return (
            f"this learner does not support `task: {task}`. "
            f"Set `task` to {' or '.join(self.tasks)}, or use another learner."
        )

    def validate_training(self, training: TrainingConfig, ways: int) -> str | None:
        """Return an error message if the method cannot train with these settings."""
        if self.has_fixed_ways and training.train_ways not in (None, ways):
            return (
                "`train_ways` must equal `ways` for a learner with parameters per way, but "
                f"train_ways={training.train_ways} and ways={ways}. Remove `train_ways`."
            )
        return None

    def count_retained_graphs(self, support_bytes: int) -> int:
        """Return how many autograd graphs of `support_bytes` each are in memory at once."""
        return 1

    @property
    def inner_loop_cost(self) -> int:
        """The cost of an inner step in training, relative to one at test time."""
        return 1

    @property
    def unlabelled_count(self) -> int:
        return 0

    @property
    def adaptation_steps(self) -> int:
        return 0

    @property
    def minibatch_size(self) -> int | None:
        """Set if training is ordinary supervised learning of the test classes, without episodes."""
        return None

    @property
    def has_fixed_ways(self) -> bool:
        """Whether the learner has parameters per way, and so accepts only one number of ways."""
        return False

    @property
    def is_transductive(self) -> bool:
        return False


METHODS: Registry[type[Method]] = Registry("learner", "learners.methods")
