"""Builds the trial specification, data and study of each cell, and validates all input."""

from dataclasses import dataclass, replace
from functools import cached_property

from data_prep.datasets.dataset import Dataset, prepare_dataset
from data_prep.datasets.oversampling import oversample_dataset
from data_prep.errors import InputError, format_suggestion, prefix_errors
from data_prep.hashing import compute_digest
from data_prep.progress import ProgressCallback
from data_prep.readers.base import Reader
from learners.precision import Precision
from learners.rates import Rate
from learners.tasks.base import TASKS
from learners.trial.fingerprint import build_fingerprint, select_hashed_keys
from learners.trial.spec import TrialSpec
from orchestrator.config.schema import Experiment, TuningConfig
from orchestrator.planning.data_splits import ExperimentSplits, PoolReference, TrialDataSpec
from orchestrator.planning.grid import Cell, Grid
from orchestrator.planning.trial_specs import build_episode_shape, build_trial_spec

TEST_ONLY_KEYS = ("test_episodes", "curve_steps")  # They do not affect tuning or study ids.


@dataclass(frozen=True)
class StudyPlan:
    spec: TrialSpec
    data_spec: TrialDataSpec
    tuning: TuningConfig

    @cached_property
    def search_space(self) -> dict[str, Rate]:
        """The method's search space, overridden by `tune.ranges`."""
        search_space = self.spec.get_search_space()
        for name, (low, high) in self.tuning.ranges.items():
            if name in search_space:
                default = min(max(search_space[name].default, low), high)
                search_space[name] = Rate(default, low, high)
        return search_space

    @cached_property
    def id(self) -> str:
        fingerprint = {
            key: value
            for key, value in build_fingerprint(self.spec).items()
            if key not in TEST_ONLY_KEYS
        }
        tuning_settings = select_hashed_keys(self.tuning)
        # `search_space` and `spec` already reflect these two keys.
        del tuning_settings["ranges"], tuning_settings["train_episodes"]
        ranges = {
            name: {"default": rate.default, "low": rate.low, "high": rate.high}
            for name, rate in self.search_space.items()
        }
        return compute_digest(fingerprint, self.data_spec.ids, tuning_settings, ranges)


@dataclass(frozen=True, eq=False)
class CellPlan:
    grid: Grid
    cell: Cell
    splits: ExperimentSplits
    spec: TrialSpec
    """Its unset hyperparameters are later tuned or set to their defaults."""
    data_spec: TrialDataSpec
    study: StudyPlan | None

    @property
    def name(self) -> str:
        return " ".join(
            str(value) if axis in ("backbone", "learner") else f"{axis}={value}"
            for axis, value in self.cell.coordinates.items()
            if value is not None
        )

    def apply_precision(self, precision: Precision) -> CellPlan:
        """Return a copy whose trial and study use `precision`."""
        study = self.study
        if study:
            study = replace(study, spec=_apply_precision(study.spec, study.data_spec, precision))
        spec = _apply_precision(self.spec, self.data_spec, precision)
        return replace(self, spec=spec, study=study)


@dataclass(frozen=True)
class _SplitKey:
    """Cells with equal keys share one `ExperimentSplits`."""

    separate_patients: bool
    match_on: str | None
    validation_ways: int | None


def compute_trial_id(spec: TrialSpec, data_spec: TrialDataSpec, seed: int) -> str:
    return compute_digest(build_fingerprint(spec), data_spec.ids, seed)


def plan_cells(
    grids: list[Grid], readers: dict[str, Reader], on_progress: ProgressCallback
) -> list[CellPlan]:
    """Prepare the datasets and weights. The plans use fp32 until the hardware is known."""
    datasets: dict[str, Dataset] = {}
    for grid in grids:
        for name in filter(None, (grid.experiment.dataset, grid.experiment.train_dataset)):
            if name not in datasets:
                with prefix_errors(f"datasets.{name}"):
                    datasets[name] = _load_dataset(readers[name], on_progress)
    plans = []
    for grid in grids:
        with prefix_errors(f"experiments.{grid.name}"):
            plans += _plan_grid(grid, datasets, on_progress)
    return plans


def _load_dataset(reader: Reader, on_progress: ProgressCallback) -> Dataset:
    dataset = prepare_dataset(reader, on_progress)
    return (
        oversample_dataset(dataset, reader.augment_to, on_progress)
        if reader.augment_to
        else dataset
    )


def _plan_grid(
    grid: Grid, datasets: dict[str, Dataset], on_progress: ProgressCallback
) -> list[CellPlan]:
    experiment = grid.experiment
    test_dataset = datasets[experiment.dataset]
    train_dataset = datasets[experiment.train_dataset or experiment.dataset]
    _check_datasets(experiment, test_dataset, train_dataset)
    _check_metrics(experiment, test_dataset)
    split_keys = {cell: _get_split_key(experiment, cell) for cell in grid.cells}
    splits_by_key = {
        key: ExperimentSplits(
            test_dataset,
            train_dataset,
            separate_patients=key.separate_patients,
            match_on=key.match_on,
            validation_ways=key.validation_ways,
        )
        for key in dict.fromkeys(split_keys.values())
    }
    # An infeasible episode shape is the likeliest error, so check it before downloading weights.
    for cell, key in split_keys.items():
        splits_by_key[key].build_test_pool(build_episode_shape(cell, TASKS[experiment.task]))
    plans = []
    for cell, key in split_keys.items():
        plans.append(_plan_cell(grid, cell, splits_by_key[key]))
        on_progress(f"Checking {grid.name}", len(plans), len(grid.cells))
    return plans


def _check_datasets(experiment: Experiment, test_dataset: Dataset, train_dataset: Dataset) -> None:
    test_name = experiment.dataset
    train_name = experiment.train_dataset or test_name
    if test_dataset.reader.image_size != train_dataset.reader.image_size:
        raise InputError(
            "`dataset` and `train_dataset` must have the same `image_size`, but "
            f"datasets.{test_name}.image_size={test_dataset.reader.image_size} and "
            f"datasets.{train_name}.image_size={train_dataset.reader.image_size}. "
            "Set both to one value."
        )
    if experiment.score_on == "validation" and train_dataset is not test_dataset:
        raise InputError(
            f"`score_on: validation` cannot be combined with `train_dataset: {train_name}`. "
            "Remove one of the two keys."
        )
    task = TASKS[experiment.task]
    for name, dataset in ((test_name, test_dataset), (train_name, train_dataset)):
        if task.uses_masks and not dataset.has_masks:
            raise InputError(
                f"`task: {task.name}` requires masks, but datasets.{name} has none. "
                "Use a dataset with masks, or change `task`."
            )
        if dataset.has_masks and not task.uses_masks:
            raise InputError(
                f"`task: {task.name}` does not use masks, but datasets.{name} has masks. "
                "Set `task` to a task with masks, such as `segmentation`."
            )


def _check_metrics(experiment: Experiment, test_dataset: Dataset) -> None:
    available = TASKS[experiment.task].scorer.get_metric_directions(
        is_ordinal=test_dataset.is_ordinal
    )
    requested = [("primary.metric", experiment.primary.metric)]
    requested += [("published.metric", published.metric) for published in experiment.published]
    for key, name in requested:
        if name and name not in available:
            raise InputError(
                f"{key}: unknown metric {name!r}. {format_suggestion(name, available)}"
            )


def _get_split_key(experiment: Experiment, cell: Cell) -> _SplitKey:
    validation_ways = cell.config.ways if experiment.score_on == "validation" else None
    return _SplitKey(cell.config.separate_patients, cell.config.match_on, validation_ways)


def _plan_cell(grid: Grid, cell: Cell, splits: ExperimentSplits) -> CellPlan:
    spec = build_trial_spec(cell, grid.experiment.task, splits)
    stops_early = bool(spec.training and spec.training.early_stopping)
    data_spec = replace(
        _build_base_data_spec(spec, splits, with_validation=stops_early),
        test=splits.build_test_pool(spec.shape),
        novel=splits.novel_labels,
    )
    tuning = grid.experiment.tune
    study = _plan_study(spec, splits, tuning) if tuning and spec.get_search_space() else None
    return CellPlan(grid, cell, splits, spec, data_spec, study).apply_precision("fp32")


def _plan_study(spec: TrialSpec, splits: ExperimentSplits, tuning: TuningConfig) -> StudyPlan:
    training = spec.training
    if training and tuning.train_episodes:
        training = training.model_copy(update={"train_episodes": tuning.train_episodes})
    spec = replace(spec, shape=replace(spec.shape, shots=tuning.shots), training=training)
    with prefix_errors(f"tuning with tune.shots={tuning.shots}"):
        data_spec = _build_base_data_spec(spec, splits, with_validation=True)
    return StudyPlan(spec, data_spec, tuning)


def _build_base_data_spec(
    spec: TrialSpec, splits: ExperimentSplits, *, with_validation: bool
) -> TrialDataSpec:
    """Return the pools that come from the base split. The result has no test pool."""
    validation_ways = spec.shape.ways if with_validation else None

    def build_pool(stage: TrialSpec | None) -> PoolReference | None:
        if not (stage and stage.training):
            return None
        shape = None if stage.method.minibatch_size else stage.training_shape
        return splits.build_training_pool(stage.training, shape, validation_ways)

    validation_pool = splits.build_validation_pool(spec.shape) if with_validation else None
    with prefix_errors("pretraining"):
        pretraining_pool = build_pool(spec.pretraining)
    return TrialDataSpec(
        training=build_pool(spec),
        validation=validation_pool,
        test=None,
        class_count=len(splits.train_dataset.class_names),
        is_ordinal=splits.test_dataset.is_ordinal,
        pretraining=pretraining_pool,
    )


def _apply_precision(spec: TrialSpec, data_spec: TrialDataSpec, precision: Precision) -> TrialSpec:
    """Set `precision`, and the cache key of the pretrained weights, which depends on it."""
    spec = replace(spec, precision=precision)
    if not (spec.pretraining and data_spec.pretraining):
        return spec
    pretraining = replace(spec.pretraining, precision=precision)
    digest = compute_digest(build_fingerprint(pretraining), data_spec.pretraining.id)
    backbone = replace(spec.backbone, state=f"weights/{digest}.safetensors")
    return replace(spec, pretraining=pretraining, backbone=backbone)
