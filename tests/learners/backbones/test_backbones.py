import copy
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from data_prep.errors import InputError
from learners.backbones.base import BACKBONES
from learners.backbones.factory import create_backbone, resolve_backbone
from learners.backbones.timm_models import TimmModel
from learners.trial.runner import build_learner
from tests.builders import build_spec, build_trial_data, run_trial_with_learner

# These use the same timm code as the built-in backbones, with far fewer parameters.
SMALL_TIMM_MODELS = ["test_vit", "test_convnext", "test_resnet", "test_efficientnet"]


@pytest.mark.parametrize("name", sorted(BACKBONES.entries))
def test_registered_architecture_outputs_features_without_a_classifier(name):
    with torch.device("meta"):
        network = BACKBONES[name].build(128, None).eval()
        features = network(torch.zeros(2, 3, 128, 128))
    assert features.shape[2:] == ((128, 128) if BACKBONES[name].dense else ())
    assert features.shape[1] not in (1, 1000)  # The ImageNet classifier has been removed.


@pytest.mark.parametrize("backbone_name", SMALL_TIMM_MODELS)
@pytest.mark.parametrize("learner_name", ["protonet", "maml"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_timm_models_train_all_layers_and_give_finite_outputs(
    backbone_name, learner_name, precision, monkeypatch
):
    initial_weights = {}

    def build_and_record_learner(*arguments):
        learner = build_learner(*arguments)
        initial_weights.update(copy.deepcopy(learner.backbone.state_dict()))
        return learner

    monkeypatch.setattr("learners.trial.runner.build_learner", build_and_record_learner)
    spec = build_spec(
        learner_name,
        backbone_name,
        train_episodes=2,
        test_episodes=1,
        inner_steps=2,
        precision=precision,
    )
    learner, result = run_trial_with_learner(spec, build_trial_data(spec), 0)
    assert result.history.updates == 2
    assert np.isfinite(result.outputs).all()
    assert np.ptp(result.outputs) > 0
    parameters = dict(learner.backbone.named_parameters())
    assert all(parameter.isfinite().all() for parameter in parameters.values())
    # Only weight matrices and kernels: the gradient of a bias can be exactly zero.
    unchanged_names = [
        name
        for name, parameter in parameters.items()
        if parameter.ndim > 1 and parameter.equal(initial_weights[name])
    ]
    assert unchanged_names == []


def test_create_backbone_loads_timm_weights_from_the_resolved_file(tmp_path, monkeypatch):
    reference = timm.create_model("test_resnet").eval()
    weights_path = tmp_path / "model.safetensors"
    save_file(reference.state_dict(), weights_path)
    monkeypatch.setattr(TimmModel, "fetch_weights", lambda self: weights_path)
    backbone = create_backbone(resolve_backbone("test_resnet", 32, pretrained=True), "fp32").eval()
    grayscale_images = 255 * torch.rand(2, 1, 32, 32)
    normalized_images = (grayscale_images.expand(-1, 3, -1, -1) / 255 - 0.5) / 0.5
    expected = reference.forward_features(normalized_images).mean((2, 3))
    torch.testing.assert_close(backbone(grayscale_images), expected)


@pytest.mark.parametrize("name", ["squeezenet", "googlenet"])
def test_create_backbone_loads_torchvision_weights_from_torch_home(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    architecture = BACKBONES[name]
    reference = torchvision.models.get_model(architecture.name, **architecture.options)
    url = torchvision.models.get_model_weights(architecture.name).IMAGENET1K_V1.url
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(reference.state_dict(), tmp_path / "hub/checkpoints" / url.rpartition("/")[2])
    backbone = create_backbone(resolve_backbone(name, 64, pretrained=True), "fp32")
    assert next(backbone.parameters()).equal(next(reference.parameters()))


def test_resolve_backbone_rejects_an_unsupported_image_size():
    with pytest.raises(InputError, match="backbone=squeezenet does not support image_size=16"):
        resolve_backbone("squeezenet", 16, pretrained=False)


def test_run_trial_succeeds_without_the_orchestration_libraries():
    program = (
        "import sys; sys.modules.update(ray=None, mlflow=None, optuna=None)\n"
        "from tests.builders import *; from learners.trial.runner import run_trial\n"
        "spec = build_spec('protonet')\n"
        "print(run_trial(spec, build_trial_data(spec), 0).history.updates)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "4\n"
