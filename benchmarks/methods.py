"""Times each method's episodes at a typical size and at 10x that size, on one core.

Classification runs on random features, which excludes the backbone's time. Tasks with masks run a
U-Net on generated images. Usage: python -m benchmarks.methods [LEARNER]...
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from benchmarks.workloads import build_spec
from data_prep.cache import load_memmap
from data_prep.datasets.dataset import prepare_dataset
from data_prep.episodes.indices import EpisodeShape
from data_prep.episodes.pool import SamplePool
from data_prep.readers.phantom import Phantom
from learners.backbones.factory import resolve_backbone
from learners.data.loaders import FeatureLoader, ImageLoader
from learners.methods.base import METHODS
from learners.precision import select_precision
from learners.tasks.base import TASKS
from learners.trial.runner import TrialData, run_trial

CPU = torch.device("cpu")
CLASS_COUNT = 12
IMAGE_COUNTS = {EpisodeShape(2, 5, 10): 3_000, EpisodeShape(5, 40, 20): 30_000}
IMAGE_SIZES = (64, 200)
MAML_VARIANTS = ("da_ml", "ta_ml", "data_ml")  # Omitted, because they cost the same as MAML.


def measure_on_features(learner):
    spec = build_spec(learner, "densenet121", select_precision(), frozen=True)
    for shape, image_count in IMAGE_COUNTS.items():
        rows = np.arange(image_count)
        table = pd.DataFrame({"label": rows % CLASS_COUNT, "patient": rows // 3})
        rng = np.random.default_rng(0)
        features = rng.random((image_count, 1, spec.backbone.width), np.float32)
        loader = FeatureLoader(SamplePool.from_table(table), CPU, features, rows)
        sized_spec = replace(spec, shape=shape, attributes=np.eye(CLASS_COUNT).tolist())
        yield measure_episode_milliseconds(sized_spec, loader, train_count=20, test_count=40)


def measure_on_images(learner, task):
    method_class = METHODS[learner]
    settings = TASKS[task].method_defaults | {"inner_steps": 2, "unlabelled": 2}
    method = method_class(
        **{key: value for key, value in settings.items() if key in method_class.model_fields}
    )
    spec = replace(build_spec(learner, "conv4", select_precision()), method=method, task=task)
    for image_size in IMAGE_SIZES:
        dataset = prepare_dataset(Phantom(image_size=image_size, patients=14, masks=True))
        backbone = resolve_backbone("unet", image_size, pretrained=False)
        sized_spec = replace(
            spec, backbone=backbone, shape=EpisodeShape(1, 3, 3)
        ).apply_default_hyperparameters()
        loader = ImageLoader(SamplePool.from_table(dataset.table), CPU, load_memmap(dataset.store))
        yield measure_episode_milliseconds(
            sized_spec, loader, train_count=2, test_count=3 if method.adaptation_steps else 60
        )


def measure_episode_milliseconds(spec, loader, train_count, test_count):
    """Return the mean times of a training and a test episode, after a warm-up trial."""
    for train_episodes, test_episodes in ((1, 1), (train_count, test_count)):
        training = spec.training and spec.training.model_copy(
            update={"train_episodes": train_episodes}
        )
        sized_spec = replace(spec, training=training, test_episodes=test_episodes)
        result = run_trial(sized_spec, TrialData(loader, None, loader, CLASS_COUNT), 0)
    return 1000 * result.train_seconds / train_count, 1000 * result.test_seconds / test_count


def run_benchmark(learners=()):
    print("| task | learner | training, ms | at 10x size | test, ms | at 10x size |")
    print("| --- " * 6 + "|")
    for task in ("classification", "segmentation", "registration"):
        for learner in learners or sorted(METHODS.entries.keys() - MAML_VARIANTS):
            if task in METHODS[learner].tasks:
                timings = (
                    measure_on_images(learner, task)
                    if TASKS[task].needs_dense_backbone
                    else measure_on_features(learner)
                )
                columns = " | ".join(
                    f"{value:.2f}" for value in np.transpose(list(timings)).ravel()
                )
                print(f"| {task} | {learner} | {columns} |", flush=True)


if __name__ == "__main__":
    run_benchmark(sys.argv[1:])
