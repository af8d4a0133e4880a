import numpy as np
import pytest
import torch
from PIL import Image

from data_prep.preprocessing.transforms import ImagePreprocessor
from data_prep.progress import ignore_progress
from learners.inference.model import FewShotModel
from learners.inference.serialization import ModelMetadata
from learners.trial.runner import build_learner
from orchestrator.serving.masks import predict_masks
from tests.builders import build_spec

QUERY_COUNT = 17  # More than one batch.


def build_label_map(shift, size=(60, 80)):
    label_map = np.zeros((60, 80), np.uint8)
    label_map[8 + shift : 28 + shift, 10:40] = 1
    label_map[34:54, 40 + shift : 70 + shift] = 2
    return np.asarray(Image.fromarray(label_map).resize(size[::-1], Image.NEAREST))


def write_input_files(directory):
    """Each image is its label map times 100. The last query has a different size."""
    for subdirectory, count in (("images", 2), ("masks", 2), ("queries", QUERY_COUNT)):
        (directory / subdirectory).mkdir()
        for index in range(count):
            size = (90, 100) if index == QUERY_COUNT - 1 else (60, 80)
            label_map = build_label_map(index % 4, size)
            pixels = label_map if subdirectory == "masks" else 100 * label_map
            Image.fromarray(pixels).save(directory / subdirectory / f"{index}.png")
    (directory / "patients.csv").write_text("image,patient\nmissing_image,1\n")


def run_prediction(directory, learner_name, task, **settings):
    """Return the output directory."""
    write_input_files(directory)
    spec = build_spec(learner_name, task=task, **settings)
    metadata = ModelMetadata.from_spec("id", spec, ImagePreprocessor(32, False, False, False), ())
    query_paths = [str(directory / f"queries/{index}.png") for index in range(QUERY_COUNT)]
    torch.manual_seed(0)
    model = FewShotModel(metadata, build_learner(spec, 2))
    predict_masks(model, directory, query_paths, [], directory / "output", ignore_progress)
    return directory / "output"


def read_png(path):
    return np.asarray(Image.open(path))


def compute_mask_iou(mask_path, expected):
    actual = read_png(mask_path) > 0
    return (actual & expected).sum() / (actual | expected).sum()


@pytest.mark.parametrize(
    ("learner_name", "settings"), [("alpnet", {}), ("finetune", {"inner_steps": 20})]
)
def test_segmentation_writes_the_masks_of_each_image_at_its_size(tmp_path, learner_name, settings):
    output_directory = run_prediction(tmp_path, learner_name, "segmentation", **settings)
    for label in (1, 2):
        expected = build_label_map(1) == label
        assert compute_mask_iou(output_directory / f"{label}/1.png", expected) > 0.5
        expected = build_label_map(0, (90, 100)) == label
        assert compute_mask_iou(output_directory / f"{label}/16.png", expected) > 0.5


@pytest.mark.parametrize("learner_name", ["voxelmorph", "finetune"])
def test_registration_warps_the_atlas_and_its_masks_with_one_field(tmp_path, learner_name):
    output_directory = run_prediction(
        tmp_path, learner_name, "registration", inner_steps=4, inner_lr=0.01
    )
    warped_image = read_png(output_directory / "3.png")
    assert (warped_image != 100 * build_label_map(0)).any()
    assert compute_mask_iou(output_directory / "1/3.png", abs(warped_image - 100.0) < 20) > 0.75
    assert compute_mask_iou(output_directory / "2/3.png", warped_image > 100) > 0.8
