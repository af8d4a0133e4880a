"""Segmentation and registration."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK
import torch

from data_prep.preprocessing.deformations import deform_image, sample_deformation_field
from learners.data.batch import EpisodeBatch
from learners.diagnostics.figure_data import compute_mask_figure_data
from learners.diagnostics.flops import count_episode_operations
from learners.functional.warping import compute_folding_fraction, warp_images
from learners.tasks.base import TASKS
from learners.trial.runner import run_trial, sample_trial_episodes
from tests.builders import (
    build_spec,
    build_trial_data,
    evaluate,
    list_methods,
    run_trial_with_learner,
)

CASES = [(task, name) for task in ("segmentation", "registration") for name in list_methods(task)]
LEARNING_CASES = [
    (task, name)
    for task, name in CASES
    # The first two have no parameters, and the other three share MAML's code.
    if name not in ("mean_mask", "no_warp", "da_ml", "ta_ml", "data_ml")
]


@pytest.mark.parametrize(
    ("task", "name"),
    [*CASES, ("atlas_registration", "fomaml"), ("atlas_registration", "voxelmorph")],
)
@pytest.mark.slow
def test_rules_3_and_4_result_depends_only_on_the_seed_the_support_set_and_the_query(task, name):
    settings = {"inner_steps": 2, "train_episodes": 1, "test_episodes": 2, "unlabelled": 2}
    spec = build_spec(name, task=task, **settings)
    data = build_trial_data(spec)
    learner, result = run_trial_with_learner(spec, data, 0)
    assert (run_trial(spec, data, 0).outputs == result.outputs).all()
    state = copy.deepcopy(learner.state_dict())
    last_episode = sample_trial_episodes(spec, data.test.pool, 2, 0, "test")[1:]
    single_query_outputs = evaluate(
        learner, data.test, replace(last_episode, query=last_episode.query[:, 1:])
    ).outputs
    np.testing.assert_allclose(single_query_outputs[0, 0], result.outputs[1, 1], atol=5e-3)
    torch.testing.assert_close(learner.state_dict(), state, rtol=0, atol=0)
    figure_arrays = compute_mask_figure_data(
        learner, data.test, result.episodes, include_images=False
    )
    assert "pixels" not in figure_arrays
    assert ("field" in figure_arrays) == (task != "segmentation")
    assert "test_flops" in count_episode_operations(learner, spec, data)


@pytest.mark.parametrize(("task", "name"), LEARNING_CASES)
@pytest.mark.slow
def test_dense_method_learns_on_the_phantom_dataset(task, name):
    settings = {
        "train_episodes": 40,
        "inner_steps": 2,
        "test_episodes": 6 if task == "segmentation" else 4,  # Equally many per structure.
        "shots": 1,
        "unlabelled": 2,
    }
    if name in ("finetune", "warp_augmented", "reptile"):
        settings |= {"inner_steps": 20, "inner_optimizer": "adam", "train_episodes": 3}
    # With fewer episodes, rounding decides whether the MAML family passes.
    episode_factors = {"voxelmorph": 5, "ssl_alpnet": 2, "fomaml": 3, "maml": 3, "meta_sgd": 3}
    settings["train_episodes"] *= episode_factors.get(name, 1)
    spec = build_spec(name, task=task, **settings)
    scores = run_trial(spec, build_trial_data(spec), 0).scores.overall
    if task == "segmentation":
        assert scores["dice"] > 0.5  # An all-foreground mask scores 0.2.
    else:
        baseline_spec = build_spec("no_warp", task=task, **settings)
        baseline_scores = run_trial(
            baseline_spec, build_trial_data(baseline_spec), 0
        ).scores.overall
        assert scores["landmark_error"] < 0.85 * baseline_scores["landmark_error"]
        assert scores["folding"] < 0.01


@pytest.mark.parametrize(("name", "table_size"), [("panet", 1), ("alpnet", 12), ("alpnet", 1000)])
def test_embedding_evaluator_matches_the_forward_pass_for_any_table_size(
    name, table_size, monkeypatch
):
    spec = build_spec(name, task="segmentation", train_episodes=3, test_episodes=9)
    monkeypatch.setattr(
        "learners.engine.evaluator.MAX_TABLE_BYTES", table_size * spec.backbone.output_bytes
    )
    data = build_trial_data(spec)
    learner, result = run_trial_with_learner(spec, data, 0)
    batch = spec.task_definition.load_batch(
        data.test, sample_trial_episodes(spec, data.test.pool, 9, 0, "test")
    )
    np.testing.assert_allclose(
        result.outputs, spec.task_definition.reduce_outputs(learner(batch), batch), atol=5e-3
    )


def test_segmentation_episodes_cover_all_structures_equally():
    spec = build_spec("mean_mask", task="segmentation")
    episodes = sample_trial_episodes(spec, build_trial_data(spec).test.pool, 6, 0, "test")
    assert np.bincount(episodes.classes.ravel()).tolist() == [2, 2, 2]


def test_segmentation_computes_dice_and_iou_including_for_empty_masks():
    logits = torch.tensor([[1, 1, 1, 0], [0, 0, 0, 0], [1, 0, 0, 0]]).view(1, 3, 2, 2) - 0.5
    masks = torch.tensor([[0, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]]).view(1, 3, 2, 2).float()
    scores = TASKS["segmentation"].reduce_outputs(logits, EpisodeBatch(None, None, masks, None))
    np.testing.assert_allclose(scores[0], [[2 / 3, 1 / 2], [1, 1], [0, 0]], rtol=1e-6)


def test_registration_error_equals_the_offset_from_the_true_field():
    spec = build_spec("no_warp", task="registration")
    task = TASKS["registration"]
    loader = build_trial_data(spec).test
    batch = task.load_batch(loader, sample_trial_episodes(spec, loader.pool, 1, 0, "test"))
    true_field = batch.answers[:, :, 2:].movedim(2, -1)
    np.testing.assert_allclose(
        task.reduce_outputs(true_field, batch)[0, 0], [1, 0, 0, 0], atol=1e-6
    )
    shifted = task.reduce_outputs(true_field + torch.tensor([0.03, 0.04]), batch)
    np.testing.assert_allclose(shifted[0, 0, 2:], 0.05, rtol=1e-5)


def test_warp_images_matches_opencv_and_folding_fraction_matches_simpleitk():
    rng = np.random.default_rng(0)
    image = rng.random((64, 64), np.float32)
    field = sample_deformation_field(64, rng)
    warped = warp_images(torch.tensor(image)[None, None], torch.tensor(field)[None])[0, 0]
    np.testing.assert_allclose(warped, deform_image(image, field), atol=0.04)
    vectors = SimpleITK.GetImageFromArray(64 * 10 * field.astype(float), isVector=True)
    determinants = SimpleITK.GetArrayFromImage(
        SimpleITK.DisplacementFieldJacobianDeterminant(vectors)
    )
    expected = pytest.approx((determinants <= 0).mean(), abs=0.02)
    assert 0.05 < compute_folding_fraction(10 * torch.tensor(field)) == expected


def test_panet_prototypes_are_masked_means_of_normalized_features():
    spec = build_spec("panet", task="segmentation", train_episodes=1, test_episodes=1)
    data = build_trial_data(spec)
    learner = run_trial_with_learner(spec, data, 0)[0]
    batch = spec.task_definition.load_batch(
        data.test, sample_trial_episodes(spec, data.test.pool, 1, 0, "test")
    )
    support = torch.nn.functional.normalize(learner.backbone(batch.support), dim=-1)
    query = torch.nn.functional.normalize(learner.backbone(batch.query), dim=-1)
    foreground = torch.cosine_similarity(query, support[batch.masks == 1].mean(0), dim=-1)
    background = torch.cosine_similarity(query, support[batch.masks == 0].mean(0), dim=-1)
    torch.testing.assert_close(learner(batch), 20 * (foreground - background), atol=1e-3, rtol=0)
