"""The base class of configuration models, and constrained field types."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from data_prep.errors import format_suggestion


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, but got the boolean {str(value).lower()}")
    return value


def _fold_case(value: Any) -> Any:
    return value.strip().casefold() if isinstance(value, str) else value


PositiveInt = Annotated[int, Field(ge=1), BeforeValidator(_reject_boolean)]
NonNegativeInt = Annotated[int, Field(ge=0), BeforeValidator(_reject_boolean)]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_reject_boolean)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
CaseInsensitive = BeforeValidator(_fold_case)


class BaseConfig(BaseModel):
    """An immutable, validated configuration that rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, raw_config: Any) -> Any:
        if isinstance(raw_config, dict) and cls.model_config["extra"] == "forbid":
            for key in raw_config:
                if key not in cls.model_fields:
                    hint = format_suggestion(str(key), cls.model_fields)
                    raise ValueError(f"unknown key {key!r}. {hint}")
        return raw_config
