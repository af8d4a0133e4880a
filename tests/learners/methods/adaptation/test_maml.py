import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from timm.optim import Lion
from torch import nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from learners.backbones.spec import BackboneSpec
from learners.data.batch import EpisodeBatch
from learners.kernels.dispatch import override_kernels
from learners.methods.adaptation.config import AdaptationConfig
from learners.methods.adaptation.flat_parameters import FlatParameterLayout
from learners.methods.adaptation.optimizers import InnerOptimizer
from learners.methods.base import METHODS, LearnerContext
from learners.trial.runner import build_learner, run_trial, sample_training_episodes
from tests.builders import CPU, build_spec, build_trial_data, every_device, find_reference_file


def to_float64(values):
    return torch.tensor(values, dtype=torch.float64)


def build_toy_learner(name, **settings):
    """Build a 2-way float64 learner on a smooth backbone, from 3 inputs to 4 features."""
    backbone = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    backbone.spec = BackboneSpec("toy", 0, "custom", 4, 16, 0)
    return METHODS[name](**settings).build(LearnerContext(backbone, 2, 2, "fp32")).double().train()


@pytest.mark.parametrize("name", ["maml", "fomaml"])
def test_meta_gradients_match_learn2learn(name):
    case = json.loads(find_reference_file("reference/maml-meta-gradients.json").read_text())
    learner = build_toy_learner(
        name, inner_lr=case["inner_lr"], inner_steps=case["inner_steps"], head="learned"
    )
    parameters = dict(zip(case["parameters"], learner.parameters(), strict=True))
    for key, parameter in parameters.items():
        parameter.data = to_float64(case["parameters"][key])
    query_labels = torch.tensor([case["query_labels"]])
    support = to_float64(case["support"]).view(1, 2, 2, 3)
    query = to_float64([case["query"]])
    loss = learner.loss(EpisodeBatch(support, query, query_labels, torch.tensor([[0, 1]])))
    loss.backward()
    assert loss.item() == pytest.approx(case[name]["query_loss"], abs=1e-9)
    for key, parameter in parameters.items():
        np.testing.assert_allclose(
            parameter.grad, case[name]["meta_gradient"][key], rtol=0, atol=1e-9
        )


def estimate_meta_gradient(learner, batch, epsilon=1e-6):
    """Return the central finite differences of the query loss, as one flat vector."""
    differences = []
    for parameter in learner.parameters():
        values = parameter.data.view(-1)
        for index, value in enumerate(values.tolist()):
            values[index] = value + epsilon
            upper = learner.loss(batch).item()
            values[index] = value - epsilon
            lower = learner.loss(batch).item()
            values[index] = value
            differences.append((upper - lower) / (2 * epsilon))
    return to_float64(differences)


@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize("inner_steps", [1, 3])
@pytest.mark.parametrize(("head", "center"), [("zero", True), ("zero", False), ("learned", True)])
def test_meta_gradients_match_finite_differences_unless_first_order(
    head, center, inner_steps, first_order
):
    torch.manual_seed(0)
    settings = {"head": head, "center_features": center, "first_order": first_order}
    learner = build_toy_learner("maml", inner_lr=0.5, inner_steps=inner_steps, **settings)
    batch = EpisodeBatch(
        support=torch.randn(1, 2, 2, 3, dtype=torch.float64),
        query=torch.randn(1, 4, 3, dtype=torch.float64),
        answers=torch.tensor([[0, 1, 1, 0]]),
        classes=torch.tensor([[0, 1]]),
    )
    gradients = torch.autograd.grad(learner.loss(batch), list(learner.parameters()))
    actual = nn.utils.parameters_to_vector(gradients)
    expected = estimate_meta_gradient(learner, batch)
    if first_order:  # The second-order terms are far larger than the tolerance below.
        assert (actual - expected).abs().max() > 1e-4
    else:
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-8)


def run_reference_maml(learner, batch, step_count, inner_lr, second_order, stored_statistics):
    """MAML without optimizations or custom kernels. Queries use the support statistics."""
    support = batch.support[0].flatten(0, 1)
    labels = torch.tensor([0, 0, 1, 1], device=support.device)

    def normalize_with_support_statistics(norm, inputs, _):
        variance, mean = torch.var_mean(inputs[0][:4], (0, 2, 3), correction=0, keepdim=True)
        scaled = (inputs[0] - mean) / (variance + norm.eps).sqrt()
        return scaled * norm.weight[:, None, None] + norm.bias[:, None, None]

    for module in learner.backbone.modules():
        if isinstance(module, nn.BatchNorm2d) and not stored_statistics:
            module.register_forward_hook(normalize_with_support_statistics)
    names, encoder_parameters = zip(*learner.backbone.named_parameters(), strict=True)
    feature_dim = learner.backbone.spec.width
    zero_head = [support.new_zeros(shape, requires_grad=True) for shape in [(2, feature_dim), 2]]
    weights = [*encoder_parameters, *(learner.head.parameters() if learner.head else zero_head)]

    def compute_logits(images):
        features = functional_call(
            learner.backbone, dict(zip(names, weights, strict=False)), images
        )
        if not learner.head and learner.config.center_features:
            features = features - features[:4].mean(0)
        return features @ weights[-2].T + weights[-1]

    for _ in range(step_count):
        loss = cross_entropy(compute_logits(support), labels)
        gradients = torch.autograd.grad(loss, weights, create_graph=second_order)
        weights = [
            weight - inner_lr * gradient
            for weight, gradient in zip(weights, gradients, strict=True)
        ]
    return compute_logits(torch.cat([support, batch.query[0]]))[None, 4:]


@pytest.mark.parametrize(
    ("name", "recompute"), [("maml", False), ("maml", True), ("fomaml", False)]
)
@pytest.mark.parametrize(("head", "center"), [("zero", True), ("zero", False), ("learned", True)])
@every_device
@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("stored_statistics", [False, True])
def test_maml_logits_and_gradients_match_the_reference_implementation(
    name, recompute, head, center, steps, stored_statistics, device, monkeypatch
):
    if recompute:
        monkeypatch.setattr(AdaptationConfig, "should_recompute", lambda *_: True)
    torch.manual_seed(0)
    spec = build_spec(
        name, size=16, head=head, center_features=center, inner_steps=steps, inner_lr=0.3
    )
    monkeypatch.setattr(BackboneSpec, "has_statistics", stored_statistics)
    learner = build_learner(spec, 2).to(device, torch.float64).train()
    images = 255 * torch.rand(1, 8, 1, 16, 16, dtype=torch.float64).to(device)
    query_labels = torch.tensor([[0, 1, 1, 0]], device=device)
    batch = EpisodeBatch(
        images[:, :4].unflatten(1, (2, 2)), images[:, 4:], query_labels, query_labels[:, :2]
    )
    evaluation_logits = learner.eval()(batch)
    results = []
    learner.train()
    for logits in (
        learner(batch),
        run_reference_maml(learner, batch, steps, 0.3, name == "maml", stored_statistics),
    ):
        gradients = torch.autograd.grad(
            cross_entropy(logits[0], query_labels[0]), list(learner.parameters())
        )
        results.append([logits, *gradients])
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-10)
    torch.testing.assert_close(evaluation_logits, results[1][0], rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"stride": 2, "padding": 1, "groups": 2}, {"dilation": 2}])
@pytest.mark.parametrize("input_needs_gradient", [True, False])
@pytest.mark.slow
def test_convolution_kernel_passes_gradgradcheck(options, input_needs_gradient):
    def convolve(*arguments):
        with override_kernels(CPU, second_order=True):
            return torch.conv2d(*arguments, **options)

    torch.manual_seed(0)
    shapes = [(2, 2, 5, 5), (2, 2 // options.get("groups", 1), 3, 3), (2,)]
    arguments = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    arguments[0].requires_grad_(input_needs_gradient)
    assert "_Convolution" in convolve(*arguments).grad_fn.name()
    assert torch.autograd.gradgradcheck(convolve, arguments)


@pytest.mark.parametrize(
    ("name", "reference_class"),
    [("sgd", torch.optim.SGD), ("adam", torch.optim.Adam), ("lion", Lion)],
)
def test_inner_optimizer_matches_the_library_optimizer(name, reference_class):
    torch.manual_seed(0)
    reference = nn.Parameter(torch.randn(50, dtype=torch.float64))
    parameters = [reference.detach().clone()]
    inner_optimizer = InnerOptimizer(name, 0.1)
    optimizer = reference_class([reference], 0.1)
    for step in range(5):
        reference.grad = step * torch.randn_like(reference)
        parameters = inner_optimizer.step(parameters, [reference.grad.clone() if step else None])
        optimizer.step()
    torch.testing.assert_close(parameters[0], reference.detach())


@pytest.mark.parametrize("name", ["maml", "fomaml", "reptile", "meta_sgd", "data_ml", "finetune"])
def test_predictions_are_invariant_to_a_shared_feature_offset(name):
    torch.manual_seed(0)
    spec = build_spec(name, frozen=True, inner_steps=5)
    learner = build_learner(spec, 2).eval()
    support = torch.randn(3, 2, 5, spec.backbone.width)
    query = torch.randn(3, 8, spec.backbone.width)
    classes = torch.arange(2).expand(3, -1)
    expected = learner(EpisodeBatch(support, query, None, classes))
    actual = learner(EpisodeBatch(support + 20, query + 20, None, classes))
    torch.testing.assert_close(actual, expected, atol=1e-2 * expected.abs().max().item(), rtol=0)


def test_flat_parameters_are_aligned_views_with_their_compute_dtypes():
    module = nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Linear(128, 4))
    module[2].bias.requires_grad_(False)
    layout = FlatParameterLayout(module, "bf16")
    views = layout.unpack(layout.pack(list(module.parameters())))
    assert views.keys() == dict(module.named_parameters()).keys() - {"2.bias"}
    for name, view in views.items():
        dtype = torch.float32 if name.startswith("1.") else torch.bfloat16
        torch.testing.assert_close(view, module.get_parameter(name).to(dtype), rtol=0, atol=0)
    assert views["2.weight"].storage_offset() == 0
    assert views["0.weight"].is_contiguous(memory_format=torch.channels_last)


def test_maml_equals_fomaml_when_the_inner_optimizer_is_lion():
    def compute_outputs(name):
        spec = build_spec(name, inner_optimizer="lion", inner_steps=2)
        return run_trial(spec, build_trial_data(spec), 0).outputs

    assert (compute_outputs("maml") == compute_outputs("fomaml")).all()


def test_adaptation_curve_starts_at_chance_level_and_includes_the_test_accuracy():
    spec = build_spec("maml", inner_steps=2, curve_steps=4)
    result = run_trial(spec, build_trial_data(spec), 0)
    assert len(result.adaptation) == 5
    assert result.adaptation[0] == 0.5
    assert result.adaptation[2] == pytest.approx(result.scores.overall["accuracy"])


@pytest.mark.parametrize("name", ["maml", "fomaml"])
def test_bf16_gradients_match_fp32_in_direction_and_norm(name):
    gradients = []
    for precision in ("fp32", "bf16"):
        torch.manual_seed(0)
        spec = build_spec(name, shots=5, inner_steps=2, head="learned", precision=precision)
        loader = build_trial_data(spec).training
        learner = build_learner(spec, 2).train()
        batch = learner.task.load_batch(loader, sample_training_episodes(spec, loader.pool, 0)[:1])
        learner.loss(batch).backward()
        gradients.append(
            torch.cat([parameter.grad.flatten() for parameter in learner.parameters()])
        )
    assert torch.cosine_similarity(*gradients, dim=0) > 0.9
    assert (gradients[1].norm() / gradients[0].norm()).item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("frozen", "expected_lr"), [(False, 1e-3), (True, 1e-2)])
def test_default_inner_lr_is_lower_when_pretrained_weights_are_updated(frozen, expected_lr):
    spec = build_spec("maml", frozen=frozen)
    pretrained = replace(spec.backbone, weights="placeholder")
    spec = replace(spec, backbone=pretrained, method=METHODS["maml"]())
    assert spec.apply_default_hyperparameters().method.inner_lr == expected_lr
