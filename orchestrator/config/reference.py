"""Generates `docs/keys.md` from the configuration classes."""

from collections.abc import Iterator

from pydantic.fields import FieldInfo

from data_prep.config import BaseConfig
from data_prep.metadata.filters import ColumnSplit
from data_prep.readers.base import READERS
from learners.backbones.factory import CustomBackboneConfig
from learners.config import EarlyStoppingConfig, TrainingConfig
from learners.methods.base import METHODS
from orchestrator.config.schema import (
    CellConfig,
    ClinicalConfig,
    Experiment,
    PrimaryConfig,
    PublishedConfig,
    Sweep,
    TuningConfig,
)

SECTIONS: dict[str, dict[str, type[BaseConfig]]] = {
    "Top level": {"": Sweep},
    "An entry of `backbones`": {"": CustomBackboneConfig},
    "A dataset, by `kind`": dict(READERS.entries),
    "`split` of a dataset": {"": ColumnSplit},
    "An experiment": {"": Experiment},
    "An experiment: every learner": {"": CellConfig},
    "An experiment: training": {"": TrainingConfig},
    "An experiment, by `learner`": dict(METHODS.entries),
    "`tune`": {"": TuningConfig},
    "`clinical`": {"": ClinicalConfig},
    "`primary`": {"": PrimaryConfig},
    "An entry of `published`": {"": PublishedConfig},
    "`early_stopping`": {"": EarlyStoppingConfig},
}


def render_reference() -> str:
    lines = ["# Keys of a sweep file", "", "`make reference` generates this page from the code."]
    for title, config_classes in SECTIONS.items():
        lines += ["", f"## {title}", "", "| key | default | description |", "| --- | --- | --- |"]
        lines += _render_rows(dict(sorted(config_classes.items())))
    return "\n".join(lines)


def _render_rows(config_classes: dict[str, type[BaseConfig]]) -> Iterator[str]:
    fields_by_key: dict[str, dict[str, FieldInfo]] = {}
    for name, config_class in config_classes.items():
        for key, field in config_class.model_fields.items():
            fields_by_key.setdefault(key, {})[name] = field
    for key, fields in fields_by_key.items():
        names_by_default: dict[str, list[str]] = {}
        for name, field in fields.items():
            names_by_default.setdefault(_format_default(field), []).append(name)
        defaults = [
            default if len(names) == len(config_classes) else f"{default} ({', '.join(names)})"
            for default, names in names_by_default.items()
        ]
        description = next(field.description for field in fields.values() if field.description)
        description = " ".join(description.replace("|", r"\|").split())
        yield f"| `{key}` | {'; '.join(defaults)} | {description} |"


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    is_unset = field.default in (None, {}, ()) or isinstance(field.default, BaseConfig)
    return "unset" if is_unset else f"`{str(field.default).lower()}`"


if __name__ == "__main__":
    print(render_reference())
