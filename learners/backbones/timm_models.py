"""Backbones from timm and the Hugging Face Hub.

timm and huggingface_hub are imported inside functions, because importing them takes seconds.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from data_prep.errors import InputError, format_suggestion
from learners.backbones.base import BACKBONES, Architecture, ChannelValues

HUB_WEIGHTS_FILE = "model.safetensors"
TIMM_NAME_BY_ALIAS = {
    "densenet121": "densenet121.tv_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
    "vit_base": "vit_base_patch16_224.augreg2_in21k_ft_in1k",
    "convnext_tiny": "convnext_tiny.fb_in1k",
    "vgg16": "vgg16.tv_in1k",
    "vgg19": "vgg19.tv_in1k",
    "dinov2_small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2_base": "vit_base_patch14_dinov2.lvd142m",
}


@dataclass(frozen=True)
class TimmModel(Architecture):
    """The fields are stored in `BackboneSpec.definition`, so trial ids depend on their names."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    mean: ChannelValues | None = None
    std: ChannelValues | None = None

    def build(self, image_size: int, weights: Path | None) -> nn.Module:
        import timm

        config = self._pretrained_config
        options = self.arguments | {"num_classes": 0}
        if config and config.fixed_input_size:
            options["img_size"] = image_size
        if weights:
            # With any `num_classes` other than 0 here, timm discards the file's classifier.
            overlay = {"file": str(weights), "custom_load": False, "num_classes": 1}
            options["pretrained_cfg_overlay"] = overlay
        return timm.create_model(self.name, pretrained=bool(weights), **options)

    @property
    def has_weights(self) -> bool:
        return True

    @property
    def pretraining(self) -> str:
        # A timm tag names the pretraining dataset. LVD-142M is curated around ImageNet.
        tag = self.name.partition(".")[2]
        return "ImageNet" if re.search(r"in\d+k|lvd142m", tag) else ""

    def fetch_weights(self) -> Path:
        config = self._pretrained_config
        if not (config and config.hf_hub_id):
            raise InputError(
                f"timm has no pretrained weights for {self.name!r}. Set `pretrained: false`."
            )
        return fetch_hub_file(config.hf_hub_id, HUB_WEIGHTS_FILE)

    def normalization(self) -> tuple[ChannelValues, ChannelValues]:
        config = self._pretrained_config
        if config is None:
            default_mean, default_std = super().normalization()
            return self.mean or default_mean, self.std or default_std
        return self.mean or config.mean, self.std or config.std

    @property
    def _pretrained_config(self) -> Any:
        import timm

        return timm.get_pretrained_cfg(self.name)


def find_timm_model(name: str) -> TimmModel:
    """Look up `name` in timm, and add the default pretrained tag if `name` has no tag."""
    import timm

    has_tag = "." in name
    tagged_names = timm.list_models(pretrained=True)
    if name not in tagged_names and name not in timm.list_models():
        choices = tagged_names if has_tag else [*BACKBONES.entries, *timm.list_models()]
        raise InputError(f"unknown backbone {name!r}. {format_suggestion(name, choices)}")
    config = None if has_tag else timm.get_pretrained_cfg(name)
    return TimmModel(f"{name}.{config.tag}" if config and config.tag else name)


def is_hub_id(name: str) -> bool:
    return "/" in name


def get_hub_repository(hub_id: str) -> str:
    repository = re.sub(r"^hf[-_]hub:", "", hub_id)
    # Meta's DINOv2 repositories are not in timm's format, so use timm's conversions.
    if match := re.fullmatch(r"facebook/dinov2-(small|base|large|giant)", repository):
        return f"timm/vit_{match[1]}_patch14_dinov2.lvd142m"
    return repository


def fetch_hub_model(repository: str) -> TimmModel:
    config = json.loads(fetch_hub_file(repository, "config.json").read_text())
    if "architecture" not in config:
        raise InputError(
            f"{repository} is not a timm model: its config.json has no `architecture` key. "
            "Register the network in a plugin."
        )
    pretrained_config = config.get("pretrained_cfg", config)
    return TimmModel(
        name=find_timm_model(config["architecture"]).name,
        arguments=config.get("model_args", {}),
        mean=pretrained_config.get("mean"),
        std=pretrained_config.get("std"),
    )


def fetch_hub_file(repository: str, filename: str) -> Path:
    """Return the file's local path. Contact the Hub only if the file is not cached."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached_path = try_to_load_from_cache(repository, filename)
    if isinstance(cached_path, str):
        return Path(cached_path)
    return Path(hf_hub_download(repository, filename))


for alias, timm_name in TIMM_NAME_BY_ALIAS.items():
    BACKBONES.register(alias)(TimmModel(timm_name))
