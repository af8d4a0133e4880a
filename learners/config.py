"""The training keys that all methods share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from data_prep.config import BaseConfig, CaseInsensitive, NonNegativeInt, PositiveFloat, PositiveInt
from data_prep.errors import format_suggestion
from learners.data.augmentations import AUGMENTATIONS
from learners.rates import OptimizerName


def _convert_false_to_off(value: Any) -> Any:
    return "off" if value is False else value


FalseAsOff = BeforeValidator(_convert_false_to_off)  # YAML 1.1 parses `off` as false.


class EarlyStoppingConfig(BaseConfig):
    patience: PositiveInt = 5
    """Validations without improvement before training stops. The best weights are restored."""
    every: PositiveInt = 100
    """Training episodes between validations."""
    episodes: PositiveInt = 100
    """Validation episodes."""


class TrainingConfig(BaseConfig):
    train_episodes: Annotated[NonNegativeInt, Field(le=1_000_000)] = 1000
    """The total number of training episodes; for `supervised`, of minibatches."""
    train_ways: Annotated[PositiveInt, Field(ge=2)] | None = None
    """Classes in a training episode. Default: `ways`."""
    train_queries: PositiveInt | None = None
    """Queries per class in a training episode. Default: `queries`."""
    meta_batch: PositiveInt = 1
    """Episodes whose gradients are averaged in one update."""
    task_pool: Annotated[PositiveInt, Field(le=1_000_000)] | None = None
    """Sample this many episodes once and cycle through them, instead of sampling new ones."""
    optimizer: OptimizerName = "adam"
    """The outer optimizer: `adam`, `sgd` or `lion`."""
    outer_lr: PositiveFloat | None = None
    """The outer learning rate. Default: the tuned value, or else the optimizer's default."""
    schedule: Annotated[Literal["constant", "cosine"], CaseInsensitive] = "constant"
    """The learning rate schedule: `constant`, or `cosine` decay to zero."""
    clip_norm: PositiveFloat | None = None
    """The maximum gradient norm. Default: 10 for the MAML family, otherwise no clipping."""
    smote: Annotated[Literal["support", "both", "off"], CaseInsensitive, FalseAsOff] = "off"
    """Which sets of a training episode can contain SMOTE samples: `support` (the default for chest
    X-rays), `both` or `off`."""
    rotations: Annotated[Literal["classes", "labels", "off"], CaseInsensitive, FalseAsOff] = "off"
    """Add training images rotated by 90, 180 and 270 degrees as new `classes`, or with their
    original `labels`. Default: `classes` for `ta_ml` and `data_ml`, otherwise `off`."""
    augmentation: Annotated[str, CaseInsensitive] = "none"
    """`none`, or any of `geometric`, `intensity`, `cutout`, `mixup` and `cutmix`, joined by `+`.
    A frozen backbone ignores it."""
    early_stopping: EarlyStoppingConfig | None = None
    """Stop early on validation episodes. The validation split is then excluded from training."""

    @field_validator("augmentation")
    @classmethod
    def _normalize_augmentation(cls, value: str) -> str:
        """Sort the names into registry order, so that equivalent values give one trial id."""
        requested = {name.strip() for name in value.split("+")} - {"none"}
        for name in requested - AUGMENTATIONS.keys():
            hint = format_suggestion(name, AUGMENTATIONS)
            raise ValueError(f"unknown augmentation {name!r}. {hint}")
        return "+".join(name for name in AUGMENTATIONS if name in requested) or "none"

    @property
    def augmentations(self) -> list[str]:
        return [name for name in self.augmentation.split("+") if name != "none"]
