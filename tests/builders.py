"""Small inputs for tests."""

import csv
import io
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
from PIL import Image

from data_prep.cache import load_memmap
from data_prep.datasets.dataset import prepare_dataset
from data_prep.datasets.splits import split_off_test, split_off_validation
from data_prep.episodes.indices import EpisodeShape
from data_prep.episodes.pool import SamplePool
from data_prep.readers.phantom import Phantom
from learners.backbones.factory import resolve_backbone
from learners.config import TrainingConfig
from learners.data.loaders import FeatureLoader, ImageLoader
from learners.engine.concurrent_trials import run_alone
from learners.engine.evaluator import create_evaluator
from learners.engine.feature_extraction import extract_features
from learners.engine.trainer import Trainer
from learners.methods.base import METHODS
from learners.tasks.base import TASKS
from learners.trial.runner import TrialData, train_and_test
from learners.trial.spec import TrialSpec

CPU = torch.device("cpu")
CUDA = torch.device("cuda")
REPOSITORY = Path(__file__).parents[1]


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
every_device = pytest.mark.parametrize(
    "device", [pytest.param(CPU, id="cpu"), pytest.param(CUDA, id="cuda", marks=needs_gpu)]
)


def find_reference_file(name):
    """Return a file of the optional reference data beside the checkout, or skip the test."""
    path = REPOSITORY.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs {name}")
    return path


@cache
def get_phantom_dataset(size=32, masks=False):
    return prepare_dataset(Phantom(image_size=size, patients=60 if masks else 420, masks=masks))


def create_pool(labels, patients):
    return SamplePool.from_table(pd.DataFrame({"label": labels, "patient": patients}))


def write_noise_image(path, seed, size=(24, 24)):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(20, 256, (*size, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)


def encode_dicom(values, photometric_interpretation="MONOCHROME2", *, compress=False, **tags):
    header = pydicom.Dataset()
    header.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    header.set_pixel_data(values, photometric_interpretation, 8 * values.itemsize)
    header.update(tags)
    if compress:
        header.compress(pydicom.uid.RLELossless)
    header.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


def write_class_directories(root, classes, images, seed=0):
    for label, name in enumerate(classes):
        for index in range(images):
            write_noise_image(root / name / f"{index}.png", [seed, label, index])
    return root


def write_aptos(root, per_grade):
    rows = [(f"{grade}a{index:03}", grade) for grade in range(5) for index in range(per_grade)]
    for seed, (name, _) in enumerate(rows):
        write_noise_image(root / "train_images" / f"{name}.png", [1, seed], size=(24, 32))
    pd.DataFrame(rows, columns=["id_code", "diagnosis"]).to_csv(root / "train.csv", index=False)
    return root


def write_mini_imagenet(root, classes_per_split, images):
    for split_index, split in enumerate(("train", "val", "test")):
        labels = [f"n{split_index}{label:03}" for label in range(classes_per_split)]
        rows = [(f"{label}{index:04}.jpg", label) for label in labels for index in range(images)]
        for seed, (name, _) in enumerate(rows):
            write_noise_image(root / "images" / name, [2, split_index, seed])
        pd.DataFrame(rows, columns=["filename", "label"]).to_csv(root / f"{split}.csv", index=False)
    return root


def list_methods(task):
    return sorted(name for name, method in METHODS.entries.items() if task in method.tasks)


ALL_CASES = [
    f"{task} {learner} {mode}"
    for task in sorted(TASKS.entries)
    for learner in list_methods(task)
    for mode in (["trained", "frozen"] if TASKS[task].supports_frozen_backbone else ["trained"])
]


def select_fields(config_class, settings):
    return {key: value for key, value in settings.items() if key in config_class.model_fields}


def build_case_spec(case, **settings):
    """Build the specification named `<task> <learner> <trained or frozen>`."""
    task, learner, mode = case.split()
    return build_spec(learner, task=task, frozen=mode == "frozen", **settings)


def build_spec(
    learner,
    backbone="conv4",
    *,
    frozen=False,
    size=32,
    shots=2,
    test_episodes=6,
    task="classification",
    **settings,
):
    method_class = METHODS[learner]
    is_dense = TASKS[task].needs_dense_backbone
    method = method_class(**select_fields(method_class, TASKS[task].method_defaults | settings))
    training_settings = {"train_episodes": 4, **method_class.training_defaults, **settings}
    training = TrainingConfig(**select_fields(TrainingConfig, training_settings))
    return TrialSpec(
        learner=learner,
        method=method,
        training=training if method.requires_training(frozen=frozen) else None,
        backbone=resolve_backbone("unet" if is_dense else backbone, size, pretrained=False),
        frozen=frozen,
        shape=EpisodeShape(
            TASKS[task].fixed_ways or 2, shots, settings.get("queries", 2 if is_dense else 4)
        ),
        test_episodes=test_episodes,
        precision=settings.get("precision", "fp32"),
        threads=1,
        task=task,
        attributes=get_phantom_dataset().attributes if method_class.uses_attributes else (),
    ).apply_default_hyperparameters()


@cache
def _extract_phantom_features(backbone):
    dataset = get_phantom_dataset(backbone.image_size)
    return extract_features(backbone, "fp32", load_memmap(dataset.store), dataset.rows, 1, CPU)


def build_trial_data(spec, device=CPU):
    """Split the phantom by class, or by patient for a method that needs shared classes."""
    dataset = get_phantom_dataset(spec.backbone.image_size, spec.task_definition.uses_masks)
    split = split_off_test(dataset, separate_patients=True)
    shares_classes = bool(spec.method.minibatch_size)
    base = split_off_validation(
        dataset, split.train, ways=2, new_classes=not shares_classes, separate_patients=True
    )

    def create_loader(rows):
        pool = SamplePool.from_table(rows)
        if spec.frozen:
            return FeatureLoader(
                pool, device, _extract_phantom_features(spec.backbone), dataset.rows
            )
        return ImageLoader(pool, device, load_memmap(dataset.store))

    test = base.holdout if shares_classes else split.holdout
    return TrialData(
        create_loader(base.train),
        create_loader(base.holdout),
        create_loader(test),
        len(dataset.class_names),
    )


def train(learner, loader, episodes, config, validation=None):
    return run_alone(
        lambda context: Trainer(learner, loader, episodes, config, context, validation).run(),
        loader.device,
    )


def evaluate(learner, loader, episodes):
    return run_alone(
        lambda context: create_evaluator(learner, loader, episodes, context).run(), loader.device
    )


def run_trial_with_learner(spec, data, seed):
    return run_alone(partial(train_and_test, spec, data, seed), data.device)


class MemoryStore:
    def __init__(self, content=None):
        self.content = content
        self.written = []

    def read(self):
        return self.content

    def write(self, content):
        self.written.append(content)


def run_with_store(trial, store, device=CPU):
    def attach_and_run(context):
        context.attach_checkpoint_store(store)
        return trial(context)

    return run_alone(attach_and_run, device)


def assert_same_result(actual, expected):
    np.testing.assert_array_equal(actual.outputs, expected.outputs)
    assert replace(actual.history, seconds=0) == replace(expected.history, seconds=0)


def read_csv_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
