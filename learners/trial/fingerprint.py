"""The settings that trial ids and study ids hash.

A key of format 1 is always hashed, and so is a plugin's key. Any other key is hashed only if its
value differs from its default, so that adding a key changes no existing id. Changing the default
of such a key therefore requires a new revision.
"""

from typing import Any

from pydantic import BaseModel

from data_prep.hashing import compute_digest
from learners.methods.base import METHODS
from learners.trial.spec import TrialSpec

REVISION = 1  # Of what all methods share: splits, sampler, trainer, evaluator and metrics.

# fmt: off
FORMAT_1_KEYS = frozenset({  # Never add to this set.
    # Methods
    "batch_size", "contrastive_weight", "curve_steps", "difficulty_aware", "distance",
    "first_order", "hallucinations", "head", "inner_lr", "inner_optimizer", "inner_steps",
    "iterations", "log_floor", "omega", "penalty", "smoothing", "transductive", "unlabelled",
    # Training
    "augmentation", "clip_norm", "early_stopping", "meta_batch", "optimizer", "outer_lr",
    "rotations", "schedule", "smote", "task_pool", "train_episodes", "train_queries", "train_ways",
    # Early stopping and tuning
    "checks", "episodes", "every", "patience", "ranges", "round_size", "shots", "trials",
})
# fmt: on


def build_fingerprint(spec: TrialSpec) -> dict[str, Any]:
    """Return the flat mapping that identifies `spec`."""
    fingerprint = _describe_inputs(spec) | select_hashed_keys(spec.method)
    return fingerprint | (select_hashed_keys(spec.training) if spec.training else {})


def describe_parameters(spec: TrialSpec) -> dict[str, Any]:
    """Return the fingerprint and the keys that it omits, for the trial's MLflow run."""
    parameters = _describe_inputs(spec) | spec.method.model_dump(mode="json")
    return parameters | (spec.training.model_dump(mode="json") if spec.training else {})


def select_hashed_keys(config: BaseModel) -> dict[str, Any]:
    """Dump `config` without the keys that were added after format 1 and have their defaults."""
    built_in_class = next(base for base in type(config).__mro__ if _is_built_in(base))
    assert issubclass(built_in_class, BaseModel)
    values = config.model_dump(mode="json")
    for key, field in built_in_class.model_fields.items():
        value = getattr(config, key)
        if key not in FORMAT_1_KEYS and value == field.default:
            del values[key]
        elif isinstance(value, BaseModel):
            values[key] = select_hashed_keys(value)
    return values


def _is_built_in(config_class: type) -> bool:
    return config_class.__module__.startswith(("data_prep.", "learners.", "orchestrator."))


def _describe_inputs(spec: TrialSpec) -> dict[str, Any]:
    inputs: dict[str, Any] = {
        "task": spec.task,
        "learner": spec.learner,
        "revision": f"{REVISION}.{spec.method.revision}",
        "backbone": spec.backbone.name,
        "weights": spec.backbone.weights,
        "image_size": spec.backbone.image_size,
        "frozen": spec.frozen,
        "ways": spec.shape.ways,
        "shots": spec.shape.shots,
        "queries": spec.shape.queries,
        "shots_in": spec.shape.shots_in,
        "test_episodes": spec.test_episodes,
        "precision": spec.precision,
        "threads": spec.threads,
    }
    if plugin_id := METHODS.origins.get(spec.learner):
        inputs["code"] = plugin_id
    if spec.backbone.definition:
        inputs["definition"] = compute_digest(spec.backbone.definition)
    if spec.pretraining:
        inputs["pretraining"] = spec.pretraining.learner
        inputs["pretrained_state"] = spec.backbone.state
    if spec.attributes:
        inputs["attributes"] = compute_digest(spec.attributes)
    return inputs
