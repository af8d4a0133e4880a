"""The keys of a sweep file, except those that readers and methods declare."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from data_prep.config import (
    BaseConfig,
    CaseInsensitive,
    Fraction,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from data_prep.errors import InputError
from learners.backbones.factory import CustomBackboneConfig
from learners.config import TrainingConfig
from learners.engine.concurrent_trials import MAX_GROUP_SIZE
from learners.methods.base import METHODS


def _validate_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+-]{0,99}", unicodedata.normalize("NFC", name)):
        raise ValueError(
            f"invalid name {name!r}. Use 1 to 100 letters, digits, spaces and the characters "
            "_ . + -, starting with a letter, digit or underscore."
        )
    return name


def derive_sweep_name(path: Path) -> str:
    """Return a valid sweep name for any file name, such as `sweep (2).yaml`."""
    stem = unicodedata.normalize("NFC", path.stem)
    return re.sub(r"^\W|[^\w .+-]", "_", stem)[:100]


def _normalize_backbone_name(name: str) -> str:
    return name.strip() if "/" in name else name.strip().casefold()  # Hub ids are case-sensitive.


Name = Annotated[str, AfterValidator(_validate_name)]


class CellConfig(BaseConfig):
    """The experiment keys that every learner uses. A list of values makes a key a grid axis."""

    backbone: Annotated[str, AfterValidator(_normalize_backbone_name)]
    """A built-in backbone, an entry of `backbones`, a timm model name or a Hugging Face Hub id.
    `a+b` concatenates the features of two or more backbones."""
    learner: Annotated[str, CaseInsensitive]
    """The name of a built-in or plugin learner."""
    shots: PositiveInt
    """Support images per class."""
    shots_in: Annotated[Literal["images", "patients"], CaseInsensitive] = "images"
    """`images` or `patients`. With `patients`, each support image of a class is from a different
    patient."""
    ways: Annotated[PositiveInt, Field(ge=2)] = 2
    """Classes per episode. Tasks with masks ignore it and use one structure per episode."""
    queries: PositiveInt = 10
    """Query images per class."""
    test_episodes: Annotated[PositiveInt, Field(le=100_000)] = 1000
    """Test episodes per trial."""
    frozen: bool = False
    """Freeze the backbone and cache its features."""
    pretrained: bool = True
    """Initialize the backbone with ImageNet weights. `conv4` has none."""
    pretraining: Annotated[
        Literal["none", "imagenet", "supervised", "autoencoder", "contrastive", "meta"],
        CaseInsensitive,
    ] = "imagenet"
    """`none` initializes the backbone randomly. `supervised`, `autoencoder`, `contrastive` and
    `meta` train it on the base split, once for all seeds, from the initialization that
    `pretrained` selects."""
    pretraining_steps: Annotated[PositiveInt, Field(le=1_000_000)] = 1000
    """Minibatches or episodes of `pretraining`."""
    separate_patients: bool = True
    """Keep the splits, and the support and query sets, patient-disjoint. `false` reproduces the
    protocol of the papers, and the tables flag it."""
    match_on: str | None = None
    """A metadata column, such as `view`, in which all images of an episode have the same value."""
    threads: PositiveInt = 1
    """CPU threads per trial. Other trials run in parallel on the remaining cores."""


def list_cell_config_classes() -> list[type[BaseConfig]]:
    """Return the classes whose keys can be grid axes, including the methods of loaded plugins."""
    return [CellConfig, TrainingConfig, *METHODS.entries.values()]


class TuningConfig(BaseConfig):
    trials: Annotated[PositiveInt, Field(le=1000)] = 20
    """Trials per study. The first uses the default hyperparameters."""
    shots: PositiveInt = 5
    """Shots of the tuning episodes, independent of the `shots` of the grid."""
    train_episodes: PositiveInt | None = None
    """Training episodes per tuning trial. Default: `train_episodes` of the experiment."""
    episodes: PositiveInt = 200
    """Episodes per validation."""
    checks: PositiveInt = 4
    """Validations per trial. The trial can be pruned at each one."""
    round_size: PositiveInt = 4
    """Trials per round. They run concurrently, and are sampled from the results of earlier rounds
    only."""
    ranges: dict[str, tuple[PositiveFloat, PositiveFloat]] = Field({})
    """Search ranges that override those of the method, as in `{inner_lr: [0.001, 1]}`."""

    @model_validator(mode="after")
    def _validate_ranges(self) -> TuningConfig:
        for name, (low, high) in self.ranges.items():
            if low >= high:
                raise ValueError(
                    f"ranges.{name}=[{low:g}, {high:g}] must be [low, high] with low < high."
                )
        return self


class PrimaryConfig(BaseConfig):
    metric: Annotated[str, CaseInsensitive] | None = None
    """The metric of the summary, the main tables and the confidence intervals over patients.
    Default: `recall`, or `dice` with masks."""
    cell: dict[str, Any] | None = None
    """Axis values that select exactly one cell. Default: the cell with the best test score,
    reported as exploratory."""
    against: dict[str, Any] | None = None
    """The axis values in which the comparison cell differs from `cell`."""

    @model_validator(mode="after")
    def _validate_comparison(self) -> PrimaryConfig:
        if self.against is not None and self.cell is None:
            raise ValueError("`against` requires `cell`. Set `cell`, or remove `against`.")
        return self


class PublishedConfig(BaseConfig):
    source: str
    """The citation that the tables show."""
    metric: Annotated[str, CaseInsensitive] = "recall"
    """The metric of the published scores."""
    cell: dict[str, Any] = Field({})
    """The settings of the cells next to which the scores are shown."""
    by_shots: dict[PositiveInt, Annotated[float, Field(ge=-1, le=1)]]
    """The scores as fractions, by shots, as in `{5: 0.645, 10: 0.681}`."""


class ClinicalConfig(BaseConfig):
    specificity: Fraction = 0.9
    """The specificity at which sensitivity is reported."""
    prevalence: Fraction | None = None
    """The disease prevalence at which predictive values are reported."""


class Experiment(BaseConfig):
    """The experiment keys that cannot be grid axes. All other keys are in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    dataset: str
    """The test dataset. It is also the training dataset unless `train_dataset` is set."""
    task: Annotated[str, CaseInsensitive] = "classification"
    """`classification`, `segmentation`, `registration` (to known deformations) or
    `atlas_registration` (between patients)."""
    score_on: Annotated[Literal["test", "validation"], CaseInsensitive] = "test"
    """`test` or `validation`. `validation` does not use the test split, so its scores can be used
    to select settings."""
    train_dataset: str | None = None
    """A separate dataset for training and validation."""
    seeds: PositiveInt | Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = 10
    """The number of seeds, starting at 0, or a list of seeds."""
    tune: TuningConfig | None = None
    """Tune the hyperparameters that the file does not set. Omit it to use the defaults of each
    method."""
    learner_settings: dict[Annotated[str, CaseInsensitive], dict[str, Any]] = Field({})
    """Overrides by learner, as in `{maml: {outer_lr: 0.01}}`."""
    primary: PrimaryConfig = PrimaryConfig()
    """The prespecified metric and comparison."""
    clinical: ClinicalConfig = ClinicalConfig()
    """The operating point of the clinical metrics, for datasets with a `normal_class`."""
    published: tuple[PublishedConfig, ...] = ()
    """Published scores, shown next to the cells that they match."""

    @model_validator(mode="before")
    @classmethod
    def _convert_boolean_tune(cls, raw_config: Any) -> Any:
        if isinstance(raw_config, dict) and isinstance(raw_config.get("tune"), bool):
            return {**raw_config, "tune": {} if raw_config["tune"] else None}
        return raw_config

    @property
    def seed_list(self) -> range | list[int]:
        return range(self.seeds) if isinstance(self.seeds, int) else sorted(set(self.seeds))


class Sweep(BaseConfig):
    name: Name
    """The name of the results directory and the MLflow experiment. Default: the file name."""
    datasets: Annotated[dict[Name, dict[str, Any]], Field(min_length=1)]
    """Datasets by name."""
    experiments: Annotated[dict[Name, Experiment], Field(min_length=1)]
    """Experiments by name."""
    backbones: dict[Annotated[Name, CaseInsensitive], CustomBackboneConfig] = Field({})
    """Backbones with custom weights, by name."""
    plugins: tuple[Path, ...] = ()
    """Python files that register learners, backbones or dataset readers."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], CaseInsensitive] = "auto"
    """`fp32`, `bf16` or `auto`. `auto` selects bf16 if the hardware that first runs in the results
    directory supports it."""
    group_size: Annotated[PositiveInt, Field(le=MAX_GROUP_SIZE)] | None = None
    """The maximum number of seeds or tuning trials that one process runs concurrently. It changes
    no result. Default: as many as fit, up to 10, for CUDA graphs; otherwise 1."""
    model_budget_gb: Annotated[float, Field(ge=0)] = 20
    """The disk budget for models, in GB. The model of each cell's first seed is saved until the
    budget is exhausted."""
    pictures: bool = False
    """Store a few patient images in the results, for the Grad-CAM and preprocessing figures."""
    tracking_uri: Annotated[str, StringConstraints(pattern=r"^https?://[^@]+$")] | None = None
    """The URL of an MLflow server that replaces the database in the results directory. Set
    credentials in `MLFLOW_TRACKING_USERNAME` and `MLFLOW_TRACKING_PASSWORD`."""


def validate_config[Config: BaseConfig](
    config_class: type[Config], raw_config: Mapping[str, Any], key_path: str
) -> Config:
    """Raise an `InputError` that names the first invalid key by its dotted path from `key_path`."""
    try:
        return config_class.model_validate(dict(raw_config))
    except ValidationError as error:
        details = error.errors()[0]
        # The location includes the names of union members, which are not keys of the sweep file.
        keys = [key for key in map(str, details["loc"]) if "[" not in key and "-int" not in key]
        path = ".".join(filter(None, [key_path, *keys]))
        if details["type"] == "missing":
            message = "this key is required."
        elif details["type"] == "value_error":
            message = details["msg"].removeprefix("Value error, ")
        else:
            message = f"{details['msg']}, not {details['input']!r:.80}."
        raise InputError(f"{path}: {message}" if path else message) from error
