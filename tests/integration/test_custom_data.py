"""A DICOM export from `init` to the report tables, with the plugin from the documentation."""

import json
import re
import subprocess
import zipfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from ruamel.yaml import YAML
from safetensors.torch import save_file
from sklearn.metrics import brier_score_loss, roc_curve

from data_prep.cache import get_cache_path
from data_prep.episodes.pool import SamplePool
from data_prep.episodes.sampler import sample_episodes
from data_prep.errors import InputError
from learners.backbones.factory import create_backbone
from learners.plugins import load_plugins
from orchestrator.analysis.clinical import compute_clinical_scores
from orchestrator.api import run_sweep
from orchestrator.cli.main import main
from orchestrator.config.json_schema import build_json_schema
from orchestrator.tracking.records import OperatingPoint
from tests.builders import REPOSITORY, encode_dicom
from tests.sweep_files import list_trial_ids, plan_sweep_file

IDENTIFIER_PATTERN = rb"MRN4\d\d\d|Secretname|secretscan|secretdirectory"
OVERRIDES = {
    "datasets.data.image_size": 16,
    "datasets.data.normal_class": "healthy",
    "datasets.data.split": {"column": "site", "test": "B", "support_from": "base"},
    "experiments.first": {
        "dataset": "data",
        "backbone": "conv4",
        "learner": ["protonet", "shrunken"],
        "frozen": True,
        "shots": 2,
        "shots_in": "patients",
        "queries": 2,
        "seeds": 2,
        "train_episodes": 5,
        "test_episodes": 30,
        "clinical": {"prevalence": 0.1},
        "tune": {"trials": 2, "shots": 1, "episodes": 5},
    },
}


def write_dicom_export(root):
    rng = np.random.default_rng(0)
    rows = []
    root.mkdir()
    for index in range(240):
        patient = index // 2
        image = rng.integers(0, 120, (16, 16), dtype=np.uint8)
        image[5 * (patient % 3) :][:5] += 120
        tags = {"PatientID": f"MRN{4000 + patient}", "PatientName": "Secretname^Anne"}
        (root / f"secretscan{index}.dcm").write_bytes(encode_dicom(image, **tags))
        label = ("healthy", "cyst", "mass")[patient % 3]
        rows.append((f"secretscan{index}", label, "B" if patient % 5 == 0 else "A"))
    table = pd.DataFrame(rows, columns=["File name", "Diagnosis", "Site"])
    table.to_excel(root / "list.xlsx", index=False)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("custom")
    root = directory / "secretdirectory"
    write_dicom_export(root)
    documentation = (REPOSITORY / "docs/own-code.md").read_text()
    plugin_path = directory / "shrunken.py"
    plugin_path.write_text(re.search(r"```python\n(.*?)```", documentation, re.S)[1])
    sweep_path = directory / "first.yaml"
    assert main(["init", str(root), "--out", str(sweep_path)]) == 0
    yield SimpleNamespace(
        sweep_path=sweep_path,
        plugin_path=plugin_path,
        results_path=directory / "out",
        overrides=OVERRIDES | {"plugins": [str(plugin_path)]},
    )
    load_plugins([])


@pytest.fixture(scope="module")
def tables(project):
    directory = project.sweep_path.parent
    (directory / "data_prep.py").write_text("raise SystemExit('a user script shadows the package')")
    with chdir(directory):
        return run_sweep(project.sweep_path, project.results_path, changes=project.overrides)


def plan_project(project, overrides):
    arguments = [f"{key}={json.dumps(value)}" for key, value in overrides.items()]
    return plan_sweep_file(project.sweep_path, arguments)


def test_init_writes_a_sweep_with_feasible_shots(project):
    plans = plan_project(project, {"experiments.first.backbone": "conv4"})
    assert {plan.spec.shape.shots for plan in plans} == {1, 2, 3, 5, 10}
    assert plans[0].splits.test_dataset.table["patient"].nunique() == 120


def test_json_schema_accepts_valid_files_and_rejects_an_unknown_key(project):
    validator = jsonschema.Draft202012Validator(build_json_schema())
    for path in (project.sweep_path, *REPOSITORY.glob("sweeps/*.yaml")):
        validator.validate(document := YAML(typ="safe").load(path))
    next(iter(document["experiments"].values()))["shot"] = 1
    assert not validator.is_valid(document)


def test_documented_plugin_is_tuned_and_reported(tables):
    assert tables["summary"]["learner"].tolist() == ["protonet", "shrunken"]
    assert (tables["summary"]["recall_mean"] > 0.9).all()
    assert set(tables["tuned_rates"]["rate"]) == {"shrinkage", "outer_lr"}
    assert (tables["clinical"]["npv_mean"] > 0.9).all()


def test_editing_a_plugin_changes_only_its_trial_ids(project):
    old_ids = list_trial_ids(plan_project(project, project.overrides))
    source = project.plugin_path.read_text()
    project.plugin_path.write_text(source.replace("-0.5", "-0.4"))
    new_ids = list_trial_ids(plan_project(project, project.overrides))
    project.plugin_path.write_text(source)
    assert [old != new for old, new in zip(old_ids, new_ids, strict=True)] == [False, True]


def test_episodes_respect_the_site_split_normal_class_and_patients(project):
    plan = plan_project(project, project.overrides)[0]
    pool = SamplePool.load(get_cache_path(plan.data_spec.test.pool))
    dataset = plan.splits.test_dataset
    episodes = sample_episodes(pool, plan.spec.shape, 200, 0, "test")
    sites = dataset.manifest.table["site"].to_numpy()[pool.row]
    assert set(sites[episodes.support].ravel()) == {"A"}
    assert set(sites[episodes.query].ravel()) == {"B"}
    assert ((episodes.classes == dataset.normal).sum(1) == 1).all()
    assert np.diff(pool.patients[episodes.support, 0]).all()
    assert not set(pool.patients[:, 0]) & set(plan.splits.base_rows["patient"])


def test_results_contain_no_identifier_and_no_image(project, tables):
    for path in filter(Path.is_file, project.results_path.rglob("*")):
        contents = [str(path.relative_to(project.results_path)).encode(), path.read_bytes()]
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                assert not {"pixels.npy", "before.npy", "guided.npy"} & set(archive.namelist())
                contents += map(archive.read, archive.namelist())
        assert not any(re.search(IDENTIFIER_PATTERN, content) for content in contents), path


def test_run_sweep_raises_input_error_on_a_missing_key(tmp_path):
    with pytest.raises(InputError, match="datasets: this key is required"):
        run_sweep({"experiments": {}}, tmp_path)


def test_run_sweep_raises_runtime_error_when_the_subprocess_crashes(tmp_path, monkeypatch):
    crashed = subprocess.CompletedProcess([], returncode=1, stderr="crash details")
    monkeypatch.setattr(subprocess, "run", lambda *arguments, **options: crashed)
    with pytest.raises(RuntimeError, match="status 1:\ncrash details"):
        run_sweep({}, tmp_path)


def test_clinical_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    is_positive = rng.random(1000) < 0.5
    logits = rng.normal(2 * is_positive - 1.0)
    operating_point = OperatingPoint(normal=0, specificity=0.9, prevalence=0.1)
    scores = compute_clinical_scores(logits, is_positive, operating_point)
    fprs, tprs, _ = roc_curve(is_positive, logits, drop_intermediate=False)
    fpr = fprs[fprs <= 0.1][-1]
    tpr = tprs[fprs <= 0.1][-1]
    probabilities = 1 / (1 + np.exp(-logits))
    assert scores["sensitivity_at_specificity"] == pytest.approx(tpr)
    assert scores["ppv"] == pytest.approx(0.1 * tpr / (0.1 * tpr + 0.9 * fpr))
    assert scores["brier"] == pytest.approx(brier_score_loss(is_positive, probabilities))


def test_custom_backbone_loads_safetensors_and_torch_weights(project, tmp_path):
    trial_ids = []
    for file_name, save in (("w.safetensors", save_file), ("w.pt", torch.save)):
        network = timm.create_model("test_resnet")
        path = tmp_path / file_name
        save(network.state_dict(), path)
        overrides = {
            "backbones": {"custom": {"architecture": "test_resnet", "weights": str(path)}},
            "experiments.first.backbone": "custom",
        }
        plan = plan_project(project, overrides)[0]
        backbone = create_backbone(plan.spec.backbone, "fp32")
        assert next(backbone.parameters()).equal(next(network.parameters()))
        trial_ids += list_trial_ids([plan])
    assert trial_ids[0] != trial_ids[1]


def test_examples_copies_files_and_does_not_overwrite(tmp_path):
    assert main(["examples", str(tmp_path), "--cluster"]) == 0
    for name in ("sweeps/full.yaml", "cluster/ssh.yaml", "learners"):
        assert (tmp_path / name).exists()
    assert main(["examples", str(tmp_path)]) == 2
