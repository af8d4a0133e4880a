"""Everything that determines a trial's result, except its data and its seed."""

from dataclasses import dataclass, replace

from data_prep.episodes.indices import EpisodeShape
from data_prep.metadata.class_attributes import ClassAttributes
from learners.backbones.base import BACKBONES
from learners.backbones.spec import BackboneSpec
from learners.config import TrainingConfig
from learners.methods.base import METHODS, Method
from learners.precision import Precision
from learners.rates import Rate, get_outer_lr_range
from learners.tasks.base import TASKS, Task


@dataclass(frozen=True)
class TrialSpec:
    learner: str
    method: Method
    training: TrainingConfig | None
    """None if the learner does not train on the base data."""
    backbone: BackboneSpec
    frozen: bool
    shape: EpisodeShape
    test_episodes: int
    precision: Precision
    threads: int
    task: str = "classification"
    attributes: ClassAttributes = ()
    pretraining: "TrialSpec | None" = None
    """The trial that produces `backbone.state`."""

    @property
    def task_definition(self) -> Task:
        return TASKS[self.task]

    @property
    def training_shape(self) -> EpisodeShape:
        assert self.training
        return replace(
            self.shape,
            ways=self.training.train_ways or self.shape.ways,
            queries=self.training.train_queries or self.shape.queries,
        )

    @property
    def eager_reason(self) -> str | None:
        """Why the trial's steps must not be captured. A graph would ignore a plugin's Python
        state, such as a step counter, so a plugin has to declare that it has none."""
        unsafe_plugins = []
        if self.learner in METHODS.origins and not self.method.capture_safe:
            unsafe_plugins.append(self.learner)
        for backbone in [] if self.frozen else self.backbone.members or [self.backbone]:
            if backbone.name in BACKBONES.origins and not BACKBONES[backbone.name].capture_safe:
                unsafe_plugins.append(backbone.name)
        if unsafe_plugins:
            return f"the plugin {unsafe_plugins[0]!r} does not set `capture_safe = True`"
        return self.method.eager_reason

    def get_search_space(self) -> dict[str, Rate]:
        """Return the tunable hyperparameters that the sweep file does not set."""
        # A U-Net's decoder is randomly initialized even if its encoder is pretrained.
        is_pretrained = bool(self.backbone.weights or self.pretraining) and not self.backbone.dense
        updates_pretrained_weights = is_pretrained and not self.frozen
        method_space = self.method.get_task_search_space(
            self.task_definition, updates_pretrained_weights=updates_pretrained_weights
        )
        search_space = {
            name: rate for name, rate in method_space.items() if getattr(self.method, name) is None
        }
        if self.training and self.training.outer_lr is None:
            search_space["outer_lr"] = get_outer_lr_range(
                self.training.optimizer, updates_pretrained_weights=updates_pretrained_weights
            )
        return search_space

    def apply_hyperparameters(self, values: dict[str, float]) -> "TrialSpec":
        """Return a copy whose method and training keys have `values`."""
        method_keys = self.method.rates().keys()
        method_values = {key: value for key, value in values.items() if key in method_keys}
        training_values = {key: value for key, value in values.items() if key not in method_keys}
        return replace(
            self,
            method=self.method.model_copy(update=method_values),
            training=self.training and self.training.model_copy(update=training_values),
        )

    def apply_default_hyperparameters(self) -> "TrialSpec":
        defaults = {name: rate.default for name, rate in self.get_search_space().items()}
        return self.apply_hyperparameters(defaults)
