"""The networks of the retinopathy paper's comparison that timm does not provide.

torchvision is imported inside methods, because importing it is slow.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from data_prep.filesystem import write_atomically
from learners.backbones.base import BACKBONES, Architecture


@dataclass(frozen=True)
class TorchvisionModel(Architecture):
    name: str
    remove_classifier: Callable[[Any], None]
    options: dict[str, Any] = field(default_factory=dict)

    def build(self, image_size: int, weights: Path | None) -> nn.Module:
        from torchvision.models import get_model

        network: nn.Module = get_model(self.name, **self.options)
        if weights:
            network.load_state_dict(torch.load(weights, weights_only=True))
        self.remove_classifier(network)
        return network

    @property
    def has_weights(self) -> bool:
        return True

    @property
    def pretraining(self) -> str:
        return "ImageNet"

    def fetch_weights(self) -> Path:
        from torchvision.models import get_model_weights

        url = get_model_weights(self.name)["IMAGENET1K_V1"].url
        path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
        if not path.exists():
            hash_prefix = path.stem.rpartition("-")[2]
            with write_atomically(path) as temporary_path:
                torch.hub.download_url_to_file(url, str(temporary_path), hash_prefix)
        return path


def _remove_last_layer(network: Any) -> None:
    network.classifier[-1] = nn.Identity()


def _replace_classifier_with_pooling(network: Any) -> None:
    network.classifier = nn.AdaptiveAvgPool2d(1)


def _remove_all_heads(network: Any) -> None:
    network.aux_logits = False
    network.aux1 = None
    network.aux2 = None
    network.fc = nn.Identity()


BACKBONES.register("alexnet")(TorchvisionModel("alexnet", _remove_last_layer))
BACKBONES.register("squeezenet")(
    TorchvisionModel("squeezenet1_1", _replace_classifier_with_pooling)
)
BACKBONES.register("googlenet")(
    TorchvisionModel(
        "googlenet", _remove_all_heads, {"transform_input": True, "init_weights": True}
    )
)
