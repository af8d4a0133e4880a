"""Content digests for ids and cache keys."""

import hashlib
import json
from typing import Any

import numpy as np
from pydantic import BaseModel


def compute_digest(*parts: Any) -> str:
    """Hash JSON values, pydantic models and arrays into 20 hexadecimal digits."""
    text = json.dumps(parts, sort_keys=True, default=_convert_to_json)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    raise TypeError(f"cannot hash a value of type {type(value).__name__}")
