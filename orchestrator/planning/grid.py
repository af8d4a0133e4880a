"""Expands experiments into grid cells."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from data_prep.config import BaseConfig
from data_prep.errors import InputError, format_suggestion, prefix_errors
from data_prep.readers.base import Reader
from learners.backbones.factory import CustomBackboneConfig, check_backbone_name
from learners.config import TrainingConfig
from learners.methods.base import METHODS, Method
from learners.tasks.base import TASKS
from orchestrator.config.schema import (
    CellConfig,
    Experiment,
    Sweep,
    list_cell_config_classes,
    validate_config,
)

MAX_TRIALS = 100_000
DEFAULT_AXES = ("backbone", "learner", "shots")  # Axes even if they have a single value.


@dataclass(frozen=True, eq=False)
class Cell:
    coordinates: dict[str, Any]
    """The value on each axis, or None on an axis that the method ignores."""
    config: CellConfig
    method: Method
    training: TrainingConfig | None
    custom_backbone: CustomBackboneConfig | None

    def matches(self, selector: Mapping[str, Any]) -> bool:
        """Return whether the cell has the values of `selector`. An unused key matches any value."""
        settings = self.config.model_dump() | self.method.model_dump()
        settings |= self.training.model_dump() if self.training else {}
        return all(
            _fold_case(settings.get(key, value)) == _fold_case(value)
            for key, value in selector.items()
        )


@dataclass(frozen=True, eq=False)
class Grid:
    name: str
    experiment: Experiment
    axes: tuple[str, ...]
    cells: list[Cell]
    prespecified_cells: tuple[Cell, ...]
    """The cells that `primary.cell` and `primary.against` select, if they are set."""

    @property
    def trial_count(self) -> int:
        return len(self.cells) * len(self.experiment.seed_list)


def expand_grids(
    sweep: Sweep, readers: dict[str, Reader], experiment_names: Sequence[str] = ()
) -> list[Grid]:
    """Expand the experiments in `experiment_names`, or all experiments if it is empty."""
    _check_names(experiment_names, sweep.experiments, "--only", "experiment")
    expanders = [
        _GridExpander(name, experiment, readers, sweep.backbones)
        for name, experiment in sweep.experiments.items()
        if name in experiment_names or not experiment_names
    ]
    if (trial_count := sum(expander.count_trials() for expander in expanders)) > MAX_TRIALS:
        raise InputError(
            f"the grid has {trial_count:,} trials, but the limit is {MAX_TRIALS:,}. "
            "Reduce `seeds` or the number of axis values."
        )
    return [expander.build_grid() for expander in expanders]


class _GridExpander:
    """Expands one experiment, in a subgrid for each combination of `learner` and `frozen`."""

    def __init__(
        self,
        name: str,
        experiment: Experiment,
        readers: dict[str, Reader],
        custom_backbones: dict[str, CustomBackboneConfig],
    ) -> None:
        self.name = name
        self.experiment = experiment
        self.custom_backbones = custom_backbones
        self.key_path = f"experiments.{name}"
        for key in ("dataset", "train_dataset"):
            if (dataset_name := getattr(experiment, key)) is not None:
                _check_names([dataset_name], readers, f"{self.key_path}.{key}", "dataset")
        with prefix_errors(f"{self.key_path}.task"):
            self.task = TASKS[experiment.task]
        train_reader = readers[experiment.train_dataset or experiment.dataset]
        self.default_smote = train_reader.default_smote
        raw_config = experiment.model_extra or {}
        self.values = {
            key: value if isinstance(value, list) else [value] for key, value in raw_config.items()
        }
        self._check_keys()
        self._check_tuning_ranges()
        self._check_learner_settings()
        list_keys = [key for key, value in raw_config.items() if isinstance(value, list)]
        self.axes = tuple(dict.fromkeys([*DEFAULT_AXES, *list_keys]))
        self.subgrids = [
            self._build_subgrid(learner, frozen)
            for learner in self.values["learner"]
            for frozen in self.values.get("frozen", [False])
        ]

    def count_trials(self) -> int:
        """Count without expanding, so that an oversized grid is rejected immediately."""
        cell_count = sum(prod(map(len, subgrid.values())) for subgrid in self.subgrids)
        seeds = self.experiment.seeds
        return cell_count * (seeds if isinstance(seeds, int) else len(seeds))

    def build_grid(self) -> Grid:
        combinations = [
            dict(zip(subgrid, values, strict=True))
            for subgrid in self.subgrids
            for values in product(*subgrid.values())
        ]
        combinations.sort(key=self._get_axis_indices)
        unique_cells = {
            repr(cell.coordinates): cell for cell in map(self._build_cell, combinations)
        }
        cells = list(unique_cells.values())
        for backbone in {cell.config.backbone for cell in cells} - self.custom_backbones.keys():
            with prefix_errors(f"{self.key_path}.backbone"):
                check_backbone_name(backbone)
        return Grid(
            self.name, self.experiment, self.axes, cells, self._find_prespecified_cells(cells)
        )

    def _find_prespecified_cells(self, cells: list[Cell]) -> tuple[Cell, ...]:
        primary = self.experiment.primary
        if primary.cell is None:
            return ()
        primary_cell = self._select_cell(cells, primary.cell, "cell")
        if primary.against is None:
            return (primary_cell,)
        comparison_cell = self._select_cell(cells, primary.cell | primary.against, "against")
        if comparison_cell is primary_cell:
            raise InputError(
                f"{self.key_path}.primary.against={primary.against} selects the same cell as "
                "`primary.cell`. Set a different value on at least one axis."
            )
        return primary_cell, comparison_cell

    def _select_cell(self, cells: list[Cell], selector: dict[str, Any], key: str) -> Cell:
        matching_cells = [cell for cell in cells if cell.matches(selector)]
        if len(matching_cells) != 1:
            raise InputError(
                f"{self.key_path}.primary.{key}: {selector} matches {len(matching_cells):,} cells, "
                "but must match exactly one. Set one of the grid's values on each axis: "
                f"{', '.join(self.axes)}."
            )
        return matching_cells[0]

    def _check_keys(self) -> None:
        cell_keys = {key for model in list_cell_config_classes() for key in model.model_fields}
        for published in self.experiment.published:
            _check_names(published.cell, cell_keys, f"{self.key_path}.published.cell", "key")
        for selector in (self.experiment.primary.cell, self.experiment.primary.against):
            _check_names(selector or {}, cell_keys, f"{self.key_path}.primary", "key")
        experiment_keys = cell_keys | Experiment.model_fields.keys()
        for key, values in self.values.items():
            _check_names([key], experiment_keys, self.key_path, "key")
            if not values:
                raise InputError(f"{self.key_path}.{key}: the list is empty. Add a value.")
        self._build_config(CellConfig, _select_first_values(self.values))

    def _check_tuning_ranges(self) -> None:
        tunable_names = {"outer_lr"}
        for method_class in METHODS.entries.values():
            tunable_names.update(method_class.model_construct().rates())
        if tuning := self.experiment.tune:
            key_path = f"{self.key_path}.tune.ranges"
            _check_names(tuning.ranges, tunable_names, key_path, "hyperparameter")

    def _check_learner_settings(self) -> None:
        for learner, settings in self.experiment.learner_settings.items():
            method_class = self._get_method_class(learner, "learner_settings")
            valid_keys = [*TrainingConfig.model_fields, *method_class.model_fields]
            _check_names(settings, valid_keys, f"{self.key_path}.learner_settings.{learner}", "key")

    def _get_method_class(self, learner: str, key: str) -> type[Method]:
        with prefix_errors(f"{self.key_path}.{key}"):
            return METHODS[learner]

    def _get_overrides(self, config: CellConfig) -> dict[str, Any]:
        return self.experiment.learner_settings.get(config.learner, {})

    def _get_unused_keys(self, config: CellConfig) -> set[str]:
        return set(self.task.ignored_keys) | ({"augmentation"} if config.frozen else set())

    def _build_subgrid(self, learner: Any, frozen: Any) -> dict[str, list[Any]]:
        """Return the values of the keys that `learner` uses, so that other axes add no cells."""
        values = {**self.values, "learner": [learner], "frozen": [frozen]}
        settings = _select_first_values(values)
        config = self._build_config(CellConfig, settings)
        method = self._build_method(config, settings)
        used_keys = {*CellConfig.model_fields, *type(method).model_fields}
        if method.requires_training(frozen=config.frozen):
            used_keys |= TrainingConfig.model_fields.keys() - method.ignored_training_keys
        used_keys -= self._get_unused_keys(config)
        used_keys -= self._get_overrides(config).keys()
        return {key: values[key] for key in values if key in used_keys}

    def _build_cell(self, settings: dict[str, Any]) -> Cell:
        config = self._build_config(CellConfig, settings)
        method = self._build_method(config, settings)
        training = self._build_training(config, method, settings)
        validated_settings = config.model_dump() | method.model_dump()
        validated_settings |= training.model_dump() if training else {}
        return Cell(
            coordinates={
                axis: _normalize_coordinate(validated_settings[axis]) if axis in settings else None
                for axis in self.axes
            },
            config=config,
            method=method,
            training=training if training and training.train_episodes else None,
            custom_backbone=self.custom_backbones.get(config.backbone),
        )

    def _build_method(self, config: CellConfig, settings: dict[str, Any]) -> Method:
        method = self._build_config(
            self._get_method_class(config.learner, "learner"),
            self.task.method_defaults | settings | self._get_overrides(config),
        )
        if message := method.validate_task(self.task.name):
            raise InputError(f"{self.key_path}.learner: {config.learner}: {message}")
        return method

    def _build_training(
        self, config: CellConfig, method: Method, settings: dict[str, Any]
    ) -> TrainingConfig | None:
        if not method.requires_training(frozen=config.frozen):
            return None
        merged = {"smote": self.default_smote, **method.training_defaults, **settings}
        merged |= self._get_overrides(config)
        unused_keys = method.ignored_training_keys | self._get_unused_keys(config)
        return self._build_config(
            TrainingConfig, {key: value for key, value in merged.items() if key not in unused_keys}
        )

    def _build_config[Config: BaseConfig](
        self, config_class: type[Config], settings: dict[str, Any]
    ) -> Config:
        """Validate the keys of `settings` that `config_class` declares."""
        fields = config_class.model_fields
        raw_config = {key: value for key, value in settings.items() if key in fields}
        return validate_config(config_class, raw_config, self.key_path)

    def _get_axis_indices(self, settings: dict[str, Any]) -> list[int]:
        return [
            self.values[axis].index(settings[axis]) if axis in settings else 0 for axis in self.axes
        ]


def _check_names(
    names: Iterable[str], valid_names: Collection[str], key_path: str, noun: str
) -> None:
    for name in names:
        if name not in valid_names:
            hint = format_suggestion(name, valid_names)
            raise InputError(f"{key_path}: unknown {noun} {name!r}. {hint}")


def _select_first_values(values_by_key: dict[str, list[Any]]) -> dict[str, Any]:
    return {key: values[0] for key, values in values_by_key.items()}


def _fold_case(value: Any) -> Any:
    return value.casefold() if isinstance(value, str) else value


def _normalize_coordinate(value: Any) -> Any:
    """Return a scalar for tables. None becomes "null", because None marks an ignored axis."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return json.dumps(value) if value is None or isinstance(value, dict) else value
