"""A JSON schema of the sweep file, for editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from data_prep.config import BaseConfig
from data_prep.readers.base import READERS
from learners.methods.base import METHODS
from orchestrator.config.schema import Experiment, Sweep, list_cell_config_classes

Schema = dict[str, Any]


def build_json_schema() -> Schema:
    cell_classes = list_cell_config_classes()
    models: list[type[BaseConfig]] = [Sweep, *cell_classes, *READERS.entries.values()]
    references, combined = models_json_schema([(model, "validation") for model in models])
    definitions = combined["$defs"]

    def get_definition(model: type[BaseConfig]) -> Schema:
        return dict(definitions[references[model, "validation"]["$ref"].rpartition("/")[2]])

    cell_properties = {
        key: schema
        for model in reversed(cell_classes)
        for key, schema in get_definition(model)["properties"].items()
    }
    cell_properties["learner"] |= {"examples": sorted(METHODS.entries)}
    experiment = definitions[Experiment.__name__]
    experiment["properties"] |= {
        key: _allow_list(schema) for key, schema in cell_properties.items()
    }
    experiment["properties"]["tune"]["anyOf"].append({"type": "boolean"})
    experiment["additionalProperties"] = False
    experiment["required"] += ["backbone", "learner", "shots"]
    reader_schemas = [
        _require_kind(get_definition(reader_class), name)
        for name, reader_class in READERS.entries.items()
    ]
    sweep = get_definition(Sweep)
    sweep["properties"]["datasets"]["additionalProperties"] = {"oneOf": reader_schemas}
    sweep["required"].remove("name")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **sweep,
        "$defs": definitions,
    }


def _allow_list(schema: Schema) -> Schema:
    list_schema = {"type": "array", "items": schema, "minItems": 1}
    return {"description": schema.get("description", ""), "anyOf": [schema, list_schema]}


def _require_kind(schema: Schema, reader_name: str) -> Schema:
    properties = {"kind": {"const": reader_name}, **schema["properties"]}
    return schema | {"properties": properties, "required": ["kind", *schema.get("required", [])]}
