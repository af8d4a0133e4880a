"""Builds the `TrialSpec` of a grid cell, and rejects incompatible settings."""

from dataclasses import replace

from data_prep.episodes.indices import EpisodeShape
from data_prep.errors import InputError
from learners.backbones.factory import resolve_backbone
from learners.config import TrainingConfig
from learners.methods.pretraining import PRETRAINING_METHODS
from learners.tasks.base import TASKS, Task
from learners.trial.spec import TrialSpec
from orchestrator.planning.data_splits import ExperimentSplits
from orchestrator.planning.grid import Cell

META_PRETRAINING_SHAPE = EpisodeShape(ways=2, shots=5, queries=5)


def build_episode_shape(cell: Cell, task: Task) -> EpisodeShape:
    config = cell.config
    if config.shots_in == "patients" and not config.separate_patients:
        raise InputError(
            "`shots_in: patients` cannot be combined with `separate_patients: false`. "
            "Set `separate_patients: true` or `shots_in: images`."
        )
    ways = task.fixed_ways or config.ways
    return EpisodeShape(ways, config.shots, config.queries, config.shots_in)


def build_trial_spec(cell: Cell, task_name: str, splits: ExperimentSplits) -> TrialSpec:
    config = cell.config
    dataset = splits.test_dataset
    task = TASKS[task_name]
    _check_method_supports_splits(cell, splits)
    spec = TrialSpec(
        learner=config.learner,
        method=cell.method,
        training=cell.training,
        backbone=resolve_backbone(
            config.backbone,
            dataset.reader.image_size,
            pretrained=config.pretrained and config.pretraining != "none",
            custom=cell.custom_backbone,
        ),
        frozen=config.frozen,
        shape=build_episode_shape(cell, task),
        test_episodes=config.test_episodes,
        precision="fp32",
        threads=config.threads,
        task=task_name,
        attributes=dataset.attributes if cell.method.uses_attributes else (),
    )
    parent_dataset = dataset.manifest.parent_dataset
    has_leakage = parent_dataset and parent_dataset == spec.backbone.pretraining
    if has_leakage and "pretrained" not in config.model_fields_set:
        raise InputError(
            f"{config.backbone} was pretrained on {parent_dataset}, which contains the test images "
            "and their labels. Set `pretrained: false`, or set `pretrained: true` to accept the "
            "data leakage."
        )
    if config.pretraining in PRETRAINING_METHODS:
        pretraining = _build_pretraining_spec(spec, config.pretraining, config.pretraining_steps)
        spec = replace(spec, pretraining=pretraining)
    _check_trial_spec(spec, task)
    return spec


def _check_method_supports_splits(cell: Cell, splits: ExperimentSplits) -> None:
    if cell.method.minibatch_size and not splits.shares_classes:
        raise InputError(
            f"`learner: {cell.config.learner}` can only predict its training classes. "
            "Set `test_classes: []` in the dataset, and do not set `train_dataset`."
        )
    if cell.method.uses_attributes and not splits.uses_one_dataset:
        raise InputError(
            f"`learner: {cell.config.learner}` requires a single dataset with `attributes`. "
            "Remove `train_dataset`."
        )


def _build_pretraining_spec(spec: TrialSpec, name: str, step_count: int) -> TrialSpec:
    """The result is independent of the cell's method and episode shape, so cells can share it."""
    return TrialSpec(
        learner=name,
        method=PRETRAINING_METHODS[name],
        training=TrainingConfig(train_episodes=step_count, schedule="cosine"),
        backbone=spec.backbone,
        frozen=False,
        shape=META_PRETRAINING_SHAPE,
        test_episodes=0,
        precision="fp32",
        threads=spec.threads,
    ).apply_default_hyperparameters()


def _check_trial_spec(spec: TrialSpec, task: Task) -> None:
    if spec.backbone.dense != task.needs_dense_backbone:
        required = (
            "a U-Net, such as `unet`"
            if task.needs_dense_backbone
            else "a backbone that is not a U-Net"
        )
        raise InputError(
            f"`task: {task.name}` cannot use `backbone: {spec.backbone.name}`. Use {required}."
        )
    if (spec.frozen and not task.supports_frozen_backbone) or (
        spec.pretraining and not task.supports_pretraining
    ):
        setting = f"pretraining: {spec.pretraining.learner}" if spec.pretraining else "frozen: true"
        raise InputError(
            f"`{setting}` applies only to classification, not to `task: {task.name}`. Remove it."
        )
    if not spec.training:
        return
    if message := spec.method.validate_training(spec.training, spec.shape.ways):
        raise InputError(message)
    for name in spec.training.augmentations:
        if name not in task.augmentations:
            raise InputError(
                f"`task: {task.name}` does not support {name!r}. Remove it from `augmentation`."
            )
