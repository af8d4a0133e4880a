"""Trial specifications on generated images and weights, and a timer. Nothing is downloaded."""

import time
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import torch

from data_prep.cache import get_cache_path
from data_prep.episodes.indices import EpisodeShape
from data_prep.episodes.pool import SamplePool
from data_prep.filesystem import write_atomically
from data_prep.hashing import compute_digest
from learners.backbones.factory import get_architecture, resolve_backbone
from learners.config import TrainingConfig
from learners.data.loaders import ImageLoader
from learners.inference.serialization import serialize_weights
from learners.methods.base import METHODS
from learners.trial.runner import TrialData
from learners.trial.spec import TrialSpec

EPISODE_COUNT = 1000
BACKBONES = ("densenet121", "resnet50", "mobilenetv2", "vit_base", "convnext_tiny")
LEARNERS = ("protonet", "relationnet", "maml", "fomaml")
IMAGE_COUNT = 1059  # The novel classes of ChestX-ray14 have this many images.
CLASS_COUNT = 5


@cache
def create_backbone_spec(name):
    """Except for Conv-4, store random weights that trials treat as pretrained ones."""
    if name == "conv4":
        return resolve_backbone(name, 84, pretrained=False)
    spec = resolve_backbone(name, 128, pretrained=False)
    key = f"weights/benchmark-{compute_digest(vars(spec))}.safetensors"
    if not get_cache_path(key).exists():
        torch.manual_seed(0)
        network = get_architecture(spec).build(spec.image_size, None)
        torch.optim.swa_utils.update_bn([torch.randn(8, 3, 128, 128)], network)
        with write_atomically(get_cache_path(key)) as temporary_path:
            temporary_path.write_bytes(serialize_weights(network))
    return replace(spec, weights=key, state=key)


def build_spec(learner, backbone, precision="fp32", *, shots=10, frozen=False):
    method = METHODS[learner]()
    requires_training = method.requires_training(frozen=frozen)
    return TrialSpec(
        learner=learner,
        method=method,
        training=TrainingConfig(**method.training_defaults) if requires_training else None,
        backbone=create_backbone_spec(backbone),
        frozen=frozen,
        shape=EpisodeShape(5, 5, 10) if backbone == "conv4" else EpisodeShape(2, shots, 10),
        test_episodes=EPISODE_COUNT,
        precision=precision,
        threads=1,
    ).apply_default_hyperparameters()


@cache
def create_image_data(image_size, device):
    """Return noise images: in colour at Conv-4's 84 px, and otherwise in grey."""
    rows = np.arange(IMAGE_COUNT)
    shape = (IMAGE_COUNT, image_size, image_size, 3 if image_size == 84 else 1)
    store = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    pool = SamplePool.from_table(pd.DataFrame({"label": rows % CLASS_COUNT, "patient": rows}))
    loader = ImageLoader(pool, device, store)
    return TrialData(loader, None, loader, CLASS_COUNT)


def measure_seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def measure_mean_seconds(function, duration):
    """Return the mean time of as many calls as fill `duration` seconds, and at least one."""
    times = [measure_seconds(function)]
    while sum(times) < duration:
        times.append(measure_seconds(function))
    return sum(times) / len(times)
