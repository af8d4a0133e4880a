import pytest
import torch
from safetensors.torch import save_file

from data_prep.cache import load_memmap
from data_prep.errors import InputError
from learners.diagnostics.figure_data import compute_heatmaps, project_embeddings
from learners.diagnostics.flops import count_episode_operations
from learners.inference.model import FewShotModel, load_model
from learners.inference.serialization import ModelMetadata, serialize_model
from learners.trial.runner import build_learner
from tests.builders import CPU, build_spec, build_trial_data, list_methods, run_trial_with_learner


def build_metadata(spec, dataset):
    return ModelMetadata.from_spec("id", spec, dataset.reader.preprocessor, dataset.class_names)


def save_and_load_model(metadata, learner, directory):
    path = directory / "model"
    path.write_bytes(serialize_model(metadata, learner))
    return load_model(path)


@pytest.mark.parametrize("name", list_methods("classification"))
@pytest.mark.parametrize("frozen", [False, True], ids=["trained", "frozen"])
def test_loaded_model_reproduces_its_test_logits_and_supports_diagnostics(
    name, frozen, phantom, tmp_path
):
    spec = build_spec(name, frozen=frozen, inner_steps=2, test_episodes=1, train_episodes=2)
    data = build_trial_data(spec)
    store = load_memmap(phantom.store)
    learner, result = run_trial_with_learner(spec, data, 0)
    model = save_and_load_model(build_metadata(spec, phantom), learner, tmp_path)
    episodes = result.episodes

    def load_rows(rows):
        return torch.tensor(store[rows]).permute(0, 3, 1, 2).float()

    classify = model.fit(
        [load_rows(rows) for rows in episodes.support[0]],
        torch.tensor(episodes.classes[0]).long(),
        None if episodes.unlabelled is None else load_rows(episodes.unlabelled[0]),
    )
    actual = classify(load_rows(episodes.query[0]))
    expected = torch.tensor(result.outputs[0])
    torch.testing.assert_close(actual, expected, atol=1e-3 * expected.abs().max().item(), rtol=0)

    heatmaps = compute_heatmaps(model, store, result, CPU, include_images=False)
    assert set(heatmaps) == {"heat", "heat_classes", "heat_called"}
    assert heatmaps["heat"].shape == (6, 2, 2)
    prototypes = project_embeddings(learner, data.test, 2)["prototypes"]
    assert len(prototypes) == min(len(data.test.pool.classes), 8)
    assert ("train_flops" in count_episode_operations(learner, spec, data)) == bool(spec.training)


@pytest.mark.parametrize("name", ["protonet", "relationnet", "maml", "linear", "matching"])
def test_fit_counts_each_image_once_when_class_sizes_differ(name, phantom):
    spec = build_spec(name, frozen=True)
    model = FewShotModel(build_metadata(spec, phantom), build_learner(spec, 2))
    two_images = 255 * torch.rand(2, 1, 32, 32)
    three_images = 255 * torch.rand(3, 1, 32, 32)
    query = 255 * torch.rand(4, 1, 32, 32)
    balanced_support = [two_images.repeat(3, 1, 1, 1), three_images.repeat(2, 1, 1, 1)]
    actual = model.fit([two_images, three_images], torch.arange(2))(query)
    expected = model.fit(balanced_support, torch.arange(2))(query)
    torch.testing.assert_close(actual, expected, atol=1e-4 * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize("name", ["maml", "meta_sgd"])
@pytest.mark.parametrize("frozen", [False, True], ids=["trained", "frozen"])
def test_load_model_disables_centering_when_center_features_is_not_stored(
    name, frozen, phantom, tmp_path
):
    spec = build_spec(name, frozen=frozen, center_features=False)
    metadata = build_metadata(spec, phantom)
    del metadata.settings["center_features"]
    model = save_and_load_model(metadata, build_learner(spec, 2), tmp_path)
    assert model.learner.config == spec.method


@pytest.mark.parametrize("frozen", [False, True], ids=["trained", "frozen"])
@pytest.mark.parametrize("native_precision", ["fp32", "bf16"])
def test_load_model_uses_the_native_precision_for_a_bf16_model(
    native_precision, frozen, phantom, tmp_path, monkeypatch
):
    monkeypatch.setattr("learners.inference.model.select_precision", lambda: native_precision)
    spec = build_spec("relationnet", frozen=frozen, precision="bf16")
    model = save_and_load_model(build_metadata(spec, phantom), build_learner(spec, 2), tmp_path)
    assert model.backbone.precision == model.learner.precision == native_precision


def test_load_model_rejects_other_files_and_newer_formats(tmp_path):
    torch.save({}, tmp_path / "pickled")
    save_file({}, tmp_path / "no_metadata")
    save_file({}, tmp_path / "format_2", {"shotsweep": '{"format": 2}'})
    for filename, message in (
        ("pickled", "not a shotsweep model file"),
        ("no_metadata", "not a shotsweep model file"),
        ("format_2", "has model format 2.*newer"),
    ):
        with pytest.raises(InputError, match=message):
            load_model(tmp_path / filename)
