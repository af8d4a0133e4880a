"""The description of a backbone that trial ids and saved models contain."""

import json
from dataclasses import dataclass
from typing import Any

from learners.precision import Precision

FP32_BYTES = 4


@dataclass(frozen=True)
class BackboneSpec:
    """A backbone at one image size, as measured by `resolve_backbone`.

    The names and the order of the fields are stored, and trial ids depend on them.
    """

    name: str
    image_size: int
    weights: str | None
    """The cache key of the pretrained weights, which contains a hash of their content."""
    width: int
    """The feature dimension."""
    parameters: int
    """The number of parameters."""
    activation_bytes: int
    """The size of the tensors that autograd saves for one image, in fp32."""
    dense: bool = False
    pretraining: str = ""
    definition: str = ""
    """JSON for a backbone that `name` does not determine: `timm`, `members` or a plugin `code`."""
    state: str | None = None
    """The cache key of the weights after the sweep's pretraining stage."""

    def parse_definition(self) -> dict[str, Any]:
        definition: dict[str, Any] = json.loads(self.definition or "{}")
        return definition

    @property
    def members(self) -> list["BackboneSpec"]:
        """The backbones of an ensemble. Empty for any other backbone."""
        return [BackboneSpec(**fields) for fields in self.parse_definition().get("members", [])]

    @property
    def files(self) -> list[str]:
        """The cache keys that building the network reads."""
        if self.state:
            return [self.state]
        return [spec.weights for spec in self.members or [self] if spec.weights]

    @property
    def is_pretrained(self) -> bool:
        return bool(self.weights or self.state)

    @property
    def has_statistics(self) -> bool:
        """Whether BatchNorm needs no support set statistics. The U-Nets add no BatchNorm layers."""
        return self.is_pretrained or self.dense

    @property
    def output_bytes(self) -> int:
        """The size of the features of one image."""
        return FP32_BYTES * self.width * (self.image_size**2 if self.dense else 1)

    def get_activation_bytes(self, precision: Precision) -> int:
        return self.activation_bytes // (2 if precision == "bf16" else 1)
