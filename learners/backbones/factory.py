"""Resolves a backbone name to a `BackboneSpec`, and builds the modules that a spec describes."""

import copy
import json
from dataclasses import asdict, replace
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from data_prep.cache import get_cache_path
from data_prep.config import BaseConfig, CaseInsensitive, PositiveFloat
from data_prep.errors import InputError
from data_prep.filesystem import write_atomically
from data_prep.hashing import compute_digest
from data_prep.io.archives import get_file_signature
from learners.backbones.base import BACKBONES, Architecture
from learners.backbones.ensemble import Ensemble
from learners.backbones.modules import Backbone
from learners.backbones.spec import BackboneSpec
from learners.backbones.timm_models import (
    TimmModel,
    fetch_hub_model,
    find_timm_model,
    get_hub_repository,
    is_hub_id,
)
from learners.backbones.weights import (
    cache_custom_weights,
    cache_published_weights,
    translate_download_errors,
)
from learners.precision import Precision

PROBE_BATCH_SIZE = 2
REVISION = 3


class CustomBackboneConfig(BaseConfig):
    architecture: Annotated[str, CaseInsensitive]
    """A timm model name, or a built-in backbone that is a timm model."""
    weights: Path
    """A safetensors or PyTorch weights file. Classifier weights in it are ignored."""
    mean: tuple[float, float, float] | None = None
    """The per-channel input mean, for pixel values from 0 to 1. Default: the architecture's."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """The per-channel input standard deviation. Default: the architecture's."""


def find_architecture(name: str) -> Architecture:
    """Look up `name` in the registry, then in timm."""
    return BACKBONES.entries.get(name) or find_timm_model(name)


def check_backbone_name(name: str) -> None:
    for member_name in name.split("+"):
        if not is_hub_id(member_name):
            find_architecture(member_name)


def get_architecture(spec: BackboneSpec) -> Architecture:
    if members := spec.members:
        return Ensemble(members, create_backbone)
    if timm_fields := spec.parse_definition().get("timm"):
        return TimmModel(**timm_fields)
    return find_architecture(spec.name)


def create_backbone(
    spec: BackboneSpec, precision: Precision, *, load_weights: bool = True
) -> Backbone:
    """Build the backbone. Pass `load_weights=False` if a state dict will be loaded into it."""
    architecture = get_architecture(spec)
    if spec.is_pretrained and load_weights:
        # Only a cache miss draws random numbers, so it must not advance the trial's generator.
        with torch.random.fork_rng(devices=[]):
            network = copy.deepcopy(_load_pretrained_network(spec))
    else:
        network = architecture.build(spec.image_size, None)
    mean, std = architecture.normalization()
    return Backbone(spec, network, precision, mean, std)


def create_frozen_backbone(
    spec: BackboneSpec, precision: Precision, *, load_weights: bool = True
) -> Backbone:
    """Build the backbone of a feature table. Its random initialization is equal for all seeds."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return create_backbone(spec, precision, load_weights=load_weights).eval()


@lru_cache(maxsize=1)
def _load_pretrained_network(spec: BackboneSpec) -> nn.Module:
    architecture = get_architecture(spec)
    if spec.state:
        network = architecture.build(spec.image_size, None)
        network.load_state_dict(load_file(get_cache_path(spec.state)))
        return network
    assert spec.weights
    return architecture.build(spec.image_size, get_cache_path(spec.weights))


@torch.random.fork_rng(devices=[])  # Otherwise a cache miss would advance the caller's generator.
def resolve_backbone(
    name: str, image_size: int, *, pretrained: bool, custom: CustomBackboneConfig | None = None
) -> BackboneSpec:
    """Fetch the backbone's weights and measure its network. The result is cached on disk."""
    if "+" in name and not custom:
        return _resolve_ensemble(name, image_size, pretrained)
    origin = (
        (custom, get_file_signature(str(custom.weights.expanduser())))
        if custom
        else BACKBONES.origins.get(name)
    )
    key = compute_digest(REVISION, name, origin, image_size, pretrained, _get_timm_version())
    path = get_cache_path(f"backbones/{key}.json")
    if path.exists():
        spec = BackboneSpec(**json.loads(path.read_text()))
        # An entry is stale if its weights have been deleted, which `ensure_cached` cannot detect.
        if spec.weights is None or get_cache_path(spec.weights).exists():
            return spec
    spec = _build_backbone_spec(name, image_size, pretrained, custom)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(asdict(spec)))
    return spec


def _resolve_ensemble(name: str, image_size: int, pretrained: bool) -> BackboneSpec:
    members = [
        resolve_backbone(member_name, image_size, pretrained=pretrained)
        for member_name in name.split("+")
    ]
    if dense_names := [member.name for member in members if member.dense]:
        raise InputError(
            f"backbone={name}: ensemble members must be classification backbones. "
            f"Remove {', '.join(dense_names)}."
        )
    untrained_names = [member.name for member in members if not member.weights]
    if 0 < len(untrained_names) < len(members):
        raise InputError(
            f"backbone={name}: either all ensemble members or none must be pretrained, but there "
            f"are no weights for {', '.join(untrained_names)}. "
            "Change the members, or set `pretrained: false`."
        )
    datasets = {member.pretraining for member in members}
    return BackboneSpec(
        name,
        image_size,
        members[0].weights,
        width=sum(member.width for member in members),
        parameters=sum(member.parameters for member in members),
        activation_bytes=sum(member.activation_bytes for member in members),
        pretraining=datasets.pop() if len(datasets) == 1 else "",
        definition=json.dumps({"members": [asdict(member) for member in members]}),
    )


@cache
def _get_timm_version() -> str:
    return version("timm")


def _build_backbone_spec(
    name: str, image_size: int, pretrained: bool, custom: CustomBackboneConfig | None
) -> BackboneSpec:
    architecture, definition = _define_architecture(name, custom)
    spec = replace(_measure_backbone(name, architecture, image_size), definition=definition)
    if not (pretrained and architecture.has_weights):
        return spec
    if custom:
        source = custom.weights.expanduser()
        weights = cache_custom_weights(source, architecture, custom.architecture, image_size)
        return replace(spec, weights=weights)
    return replace(
        spec,
        weights=cache_published_weights(name, architecture),
        pretraining=_get_pretraining_dataset(name, architecture),
    )


def _define_architecture(
    name: str, custom: CustomBackboneConfig | None
) -> tuple[Architecture, str]:
    """Return the architecture and its `BackboneSpec.definition`."""
    if custom:
        base_model = find_architecture(custom.architecture)
        if not isinstance(base_model, TimmModel):
            raise InputError(
                f"backbones.{name}.architecture={custom.architecture} is not a timm model. "
                "Set it to a timm model name, or register the network in a plugin."
            )
        model = replace(base_model, mean=custom.mean, std=custom.std)
    elif is_hub_id(name):
        with translate_download_errors(name):
            model = fetch_hub_model(get_hub_repository(name))
    else:
        plugin_id = BACKBONES.origins.get(name)
        return find_architecture(name), json.dumps({"code": plugin_id}) if plugin_id else ""
    return model, json.dumps({"timm": asdict(model)})


def _get_pretraining_dataset(name: str, architecture: Architecture) -> str:
    if not is_hub_id(name):
        return architecture.pretraining
    repository = get_hub_repository(name)
    # Only the names of timm's repositories reliably identify the dataset.
    return TimmModel(repository).pretraining if repository.startswith("timm/") else ""


def _measure_backbone(name: str, architecture: Architecture, image_size: int) -> BackboneSpec:
    """Run one forward pass, and return a spec without weights."""
    saved_bytes_by_address = {}

    def record_saved_tensor(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        saved_bytes_by_address[storage.data_ptr()] = storage.nbytes()
        return tensor

    try:
        network = architecture.build(image_size, None).eval()
        with torch.autograd.graph.saved_tensors_hooks(record_saved_tensor, lambda tensor: tensor):
            features = network(torch.zeros(PROBE_BATCH_SIZE, 3, image_size, image_size))
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise InputError(
            f"backbone={name} does not support image_size={image_size} ({error}). "
            "Change `image_size`."
        ) from error
    for parameter in network.parameters():
        saved_bytes_by_address.pop(parameter.untyped_storage().data_ptr(), None)
    return BackboneSpec(
        name,
        image_size,
        weights=None,
        width=features.shape[1],
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        activation_bytes=sum(saved_bytes_by_address.values()) // PROBE_BATCH_SIZE,
        dense=architecture.dense,
    )
