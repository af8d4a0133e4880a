"""Every version must read the results of earlier releases. The fixture is never regenerated."""

import json
import shutil

import mlflow
import numpy as np
import optuna
import pandas as pd
import pytest
from scipy.special import softmax

from learners.methods.adaptation.config import AdaptationConfig
from orchestrator.api import read_tables
from orchestrator.cli.main import main
from orchestrator.tracking.records import SweepRecord
from orchestrator.tracking.results_directory import build_sqlite_uri
from tests.builders import REPOSITORY, write_class_directories
from tests.commands import read_run_statuses

FIXTURES = REPOSITORY / "tests/fixtures"


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_directories(tmp_path / "images", ["a", "b"], 14)
    shutil.unpack_archive(FIXTURES / "format_1.tar.xz", tmp_path, filter="data")
    return tmp_path / "results"


def test_format_1_aggregates_and_resumes(results, monkeypatch):
    expected_trials = read_tables(results)["trials"]
    expected_runs = read_run_statuses(results, "stored")
    assert main(["aggregate", str(results)]) == 0
    actual_trials = read_tables(results)["trials"][expected_trials.columns]
    pd.testing.assert_frame_equal(actual_trials, expected_trials)
    monkeypatch.setattr(AdaptationConfig, "revision", 1)  # The revision of the stored trials.
    assert main(["sweep", str(FIXTURES / "format_1.yaml"), "--out", str(results)]) == 0
    assert read_run_statuses(results, "stored") == expected_runs
    storage = build_sqlite_uri(results / "optuna.db")
    assert len(optuna.load_study(study_name=None, storage=storage).trials) == 2


def test_format_1_model_reproduces_its_stored_predictions(results, tmp_path):
    (model,) = results.glob("artifacts/grid/*/artifacts/model/model.safetensors")
    stored = np.load(model.parents[1] / "predictions.npz")
    files = sorted(tmp_path.glob("images/*/*"))
    for row in stored["support"][0].ravel():
        class_directory = tmp_path / "examples" / files[row].parent.name
        class_directory.mkdir(parents=True)
        shutil.copy(files[row], class_directory)
    assert (
        main(["predict", str(model), "examples", *(str(files[row]) for row in stored["query"][0])])
        == 0
    )
    expected = softmax(stored["logits"][0], axis=-1)[:, stored["classes"][0].argsort()]
    np.testing.assert_allclose(
        pd.read_csv("predictions.csv").filter(like="probability"), expected, atol=1e-3
    )


def test_status_reads_format_1(results, capsys):
    assert main(["status", str(results)]) == 0
    assert "stored: 2 done, 0 failed, 0 pending" in capsys.readouterr().out


def test_format_1_sweep_records_are_unchanged_by_a_load_and_dump(results):
    paths = list(results.glob("artifacts/sweep/*/artifacts/record-*.json"))
    assert len(paths) == 2
    for path in paths:
        record = SweepRecord.model_validate_json(path.read_text())
        assert record.model_dump(mode="json") == json.loads(path.read_text())


def test_mlflow_loads_a_format_1_model(results, tmp_path):
    (directory,) = results.glob("artifacts/grid/*/artifacts/model")
    stored = np.load(directory.parent / "predictions.npz")
    files = sorted(tmp_path.glob("images/*/*"))
    support = [files[row] for row in stored["support"][0].ravel()]
    query = [files[row] for row in stored["query"][0]]
    labels = [path.parent.name for path in support] + [None] * len(query)
    table = pd.DataFrame({"image": support + query, "label": labels})
    predicted = mlflow.pyfunc.load_model(str(directory)).predict(table)
    expected = softmax(stored["logits"][0], axis=-1)[:, stored["classes"][0].argsort()]
    np.testing.assert_allclose(predicted.filter(like="probability"), expected, atol=1e-5)
