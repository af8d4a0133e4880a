"""Computes the values that `format_1.json` records from commit 8d8e441."""

import shutil
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from data_prep.cache import load_memmap
from data_prep.datasets.dataset import prepare_dataset
from data_prep.datasets.oversampling import oversample_dataset
from data_prep.episodes.pool import SamplePool
from data_prep.episodes.smote import add_smote_samples
from data_prep.hashing import compute_digest
from data_prep.progress import ignore_progress
from data_prep.readers.phantom import Phantom
from learners.diagnostics.figure_data import project_embeddings
from learners.engine.concurrent_trials import run_alone
from learners.plugins import load_plugins
from learners.trial.runner import (
    build_learner,
    run_pretraining,
    run_trial,
    sample_training_episodes,
    sample_trial_episodes,
)
from orchestrator.analysis.bootstrap import sample_count_offsets
from orchestrator.config.loader import build_readers, load_sweep
from orchestrator.planning.grid import expand_grids
from orchestrator.planning.plan import compute_trial_id, plan_cells
from tests.builders import (
    build_case_spec,
    build_spec,
    build_trial_data,
    get_phantom_dataset,
    write_noise_image,
)

DIRECTORY = Path(__file__).parent


def write_inputs(directory):
    """Write the files of `sweep.yaml`. Their content does not depend on floating-point kernels."""
    rows = []
    for label_index, label in enumerate("abcdef"):
        for index in range(24 + 2 * label_index):
            name = f"{label}{index:02}.png"
            write_noise_image(directory / name, [label_index, index], size=(32, 32))
            rows.append((name, label, f"{label}{index // 2}", "AP" if index % 4 < 2 else "PA"))
    table = pd.DataFrame(rows, columns=["image", "label", "patient", "view"])
    table.to_csv(directory / "labels.csv", index=False)
    attributes = pd.DataFrame({"class": list("abcdef"), "x": range(6), "y": [0, 1] * 3})
    attributes.to_csv(directory / "attributes.csv", index=False)
    (directory / "masks/masks").mkdir(parents=True)
    for index in range(30):
        write_noise_image(directory / f"masks/images/{index:02}.png", [9, index], size=(32, 32))
        mask = np.zeros((32, 32), np.uint8)
        mask[4:12, index % 8 : 20] = 1
        mask[16:28, 6 : 20 + index % 8] = 2
        Image.fromarray(mask).save(directory / f"masks/masks/{index:02}.png")
    state = timm.create_model("test_resnet").state_dict()
    weights = {name: torch.ones_like(value) for name, value in state.items()}
    save_file(weights, directory / "custom.safetensors")
    shutil.copy(DIRECTORY / "shrunken.py.txt", directory / "shrunken.py")


def compute_ids(directory):
    """Return the trial id and the study id of each cell of `sweep.yaml`."""
    ids = {}
    with chdir(directory):
        sweep = load_sweep(DIRECTORY / "sweep.yaml")
        readers = build_readers(sweep)
        for plan in plan_cells(expand_grids(sweep, readers), readers, ignore_progress):
            trial = compute_trial_id(plan.spec.apply_default_hyperparameters(), plan.data_spec, 0)
            ids[f"{plan.grid.name}: {plan.name}"] = [trial, plan.study and plan.study.id]
    load_plugins([])
    return ids


def hash_episodes(episodes):
    return compute_digest(
        [array.tolist() for array in vars(episodes).values() if array is not None]
    )


def build_augmented_dataset():
    dataset = prepare_dataset(Phantom(image_size=32, patients=56, shortcut=0.5))
    return oversample_dataset(dataset, 12, ignore_progress)


def compute_seeded_hashes():
    """Return a hash for each seed label that produces integers."""
    spec = build_spec("protonet")
    data = build_trial_data(spec)
    pool = data.test.pool
    dataset = get_phantom_dataset()
    augmented = build_augmented_dataset()
    semi_supervised = build_spec("semi_protonet")
    cycled = build_spec("protonet", task_pool=3)
    oversampled = add_smote_samples(
        SamplePool.from_table(dataset.table), dataset.store, allow_in_query=False
    )
    hashes = {
        purpose: hash_episodes(sample_trial_episodes(spec, pool, 5, 3, purpose))
        for purpose in ("training", "validation", "test")
    }
    return hashes | {
        "unlabelled": hash_episodes(sample_trial_episodes(semi_supervised, pool, 5, 3, "test")),
        "minibatches": hash_episodes(
            sample_training_episodes(build_spec("supervised"), data.training.pool, 3)
        ),
        "task pool": hash_episodes(sample_training_episodes(cycled, data.training.pool, 3)),
        "phantom": compute_digest(
            dataset.table["label"].tolist(), dataset.table["patient"].tolist()
        ),
        "planted": compute_digest(augmented.table["view"].tolist()),
        "originals": compute_digest(augmented.table["original"].tolist()),
        "smote": compute_digest(oversampled.row.tolist()),
        "bootstrap": compute_digest(sample_count_offsets(7)[:5].astype(int).tolist()),
    }


def compute_seeded_values():
    """Return a few numbers for each seed label that produces floating-point data."""
    spec = build_spec("protonet")
    data = build_trial_data(spec)
    return {
        "anatomy": load_memmap(get_phantom_dataset().store)[:8, :, :16].mean((1, 2, 3)).tolist(),
        "copy": load_memmap(build_augmented_dataset().store)[-8:, :, :16].mean((1, 2, 3)).tolist(),
        "embeddings": compute_embedding_norms(spec, data.test),
        "pretraining": compute_pretrained_weights(spec, data),
    }


def compute_embedding_norms(spec, loader):
    torch.manual_seed(0)
    learner = build_learner(spec, 2).eval()
    return np.linalg.norm(project_embeddings(learner, loader, 2)["points"][:8], axis=1).tolist()


def compute_pretrained_weights(spec, data):
    network = run_alone(partial(run_pretraining, replace(spec, training=None), data), data.device)
    return next(network.parameters()).flatten()[:8].tolist()


def build_case(case, **settings):
    return build_case_spec(
        case,
        center_features=False,  # As in revision 1 of the MAML family.
        test_episodes=1,
        train_episodes=2,
        inner_steps=3,
        unlabelled=2,
        optimizer="sgd",  # Adam amplifies the rounding error of gradients near zero.
        inner_optimizer="sgd",
        **settings,
    )


def hash_state_dict(spec):
    """Hash the keys and shapes that a saved model must match."""
    state = build_learner(spec, 14).state_dict()
    return compute_digest({name: list(value.shape) for name, value in state.items()})


def compute_outputs(spec):
    """Return the test outputs of a short trial, which depend on all of its seeded draws."""
    return run_trial(spec, build_trial_data(spec), 0).outputs.ravel()[:8].tolist()
