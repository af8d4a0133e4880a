import pytest
import torch

from learners.data.augmentations import AUGMENTATIONS
from learners.data.batch import EpisodeBatch
from learners.trial.runner import run_trial
from tests.builders import build_spec, build_trial_data


def build_constant_query_batch():
    """All pixels of a query are 0 in class 0, and 200 in class 1."""
    query_labels = torch.arange(2).repeat_interleave(20)[None]
    query = 200.0 * query_labels[..., None, None, None].expand(-1, -1, 1, 16, 16)
    support = 255 * torch.rand(1, 2, 2, 1, 16, 16)
    return EpisodeBatch(support, query, query_labels, torch.arange(2)[None])


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_mixing_augmentation_mixes_labels_and_pixels_in_equal_proportions(name):
    torch.manual_seed(0)
    mixed = AUGMENTATIONS[name](build_constant_query_batch())
    torch.testing.assert_close(mixed.targets[..., 1], mixed.query.mean((2, 3, 4)) / 200)
    assert ((mixed.targets > 0.05) & (mixed.targets < 0.95)).any()


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmentation_changes_the_result_and_is_deterministic_for_a_seed(name):
    def compute_outputs(augmentation):
        spec = build_spec("protonet", augmentation=augmentation)
        return run_trial(spec, build_trial_data(spec), 0).outputs

    outputs = compute_outputs(name)
    assert (outputs == compute_outputs(name)).all()
    assert (outputs != compute_outputs("none")).any()


def test_geometric_augmentation_applies_the_same_transform_to_images_and_masks():
    masks = torch.zeros(1, 1, 4, 32, 32)
    masks[..., 8:20, 6:22] = 1
    batch = EpisodeBatch(
        255 * masks[:, :, :, None], 255 * masks[0, :, :, None], masks[0], None, masks=masks
    )
    augmented = AUGMENTATIONS["geometric"](batch)
    assert not augmented.masks.equal(masks)
    assert ((augmented.support[:, :, :, 0] > 127.5) != augmented.masks).float().mean() < 1e-3
    assert ((augmented.query[:, :, 0] > 127.5) != augmented.answers).float().mean() < 1e-3
