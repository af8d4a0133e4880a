"""One end-to-end run of reduced pretraining, zero-shot, segmentation and registration sweeps."""

import json

import numpy as np
import pytest
from PIL import Image
from ruamel.yaml import YAML

from data_prep.progress import ignore_progress
from data_prep.readers.phantom import Phantom
from orchestrator.api import read_tables
from orchestrator.cli.main import main
from tests.builders import REPOSITORY
from tests.commands import start_command, wait_for_exit

SHORT_SETTINGS = {
    "seeds": 1,
    "shots": 2,
    "train_episodes": 2,
    "test_episodes": 9,
    "inner_steps": 2,
    "learner_settings": {},
}
OVERRIDES_BY_EXPERIMENT = {
    ("review", "pretraining"): {
        "pretraining": ["none", "supervised"],
        "pretraining_steps": 2,
        "tune": {"trials": 1, "episodes": 2},
    },
    ("review", "generalized_zero_shot"): {"learner": "zero_shot_protonet", "queries": 2},
    ("segmentation", "segmentation"): {
        "learner": ["mean_mask", "panet"],
        "tune": {"trials": 1, "episodes": 2, "checks": 1},
    },
    ("registration", "known_deformations"): {"learner": ["no_warp", "demons"]},
}


@pytest.fixture(scope="module")
def results_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tasks")
    sweep = {"datasets": {}, "experiments": {}}
    for (file_stem, name), overrides in OVERRIDES_BY_EXPERIMENT.items():
        shipped = YAML(typ="safe").load(REPOSITORY / f"sweeps/{file_stem}.yaml")
        experiment = shipped["experiments"][name]
        sweep["datasets"][name] = shipped["datasets"][experiment["dataset"]]
        sweep["experiments"][name] = experiment | SHORT_SETTINGS | overrides | {"dataset": name}
    (directory / "sweep.yaml").write_text(json.dumps(sweep))
    wait_for_exit(
        start_command(
            "sweep",
            directory / "sweep.yaml",
            "--out",
            directory / "out",
            SHOTSWEEP_CACHE=str(directory / "cache"),
        )
    )
    return directory / "out"


def read_experiment_table(results_path, table, experiment):
    return read_tables(results_path)[table].query("experiment == @experiment")


def test_pretraining_runs_once_for_the_grid_and_once_for_tuning(results_path):
    assert len(list(results_path.parent.glob("cache/weights/*"))) == 2
    summary = read_experiment_table(results_path, "summary", "pretraining").set_index(
        ["learner", "pretraining"]
    )
    assert (
        summary["auroc_mean"]["protonet", "none"] != summary["auroc_mean"]["protonet", "supervised"]
    )
    stages = (results_path / "report/tables/pretraining/stages.csv").read_text()
    assert "family,no meta-learning,2" in stages
    assert "pretraining,supervised,2" in stages


def test_unseen_classes_and_structures_are_reported_separately(results_path):
    classes = read_experiment_table(results_path, "per_class", "segmentation")
    classes = classes.query("learner == 'panet'")
    summary = read_experiment_table(results_path, "summary", "segmentation")
    (cell,) = summary.query("learner == 'panet'").itertuples()
    assert classes.query("novel")["class"].tolist() == ["heart"]
    assert cell.dice_unseen_mean == pytest.approx(classes.query("novel")["dice_mean"].item())
    assert cell.dice_seen_mean == pytest.approx(classes.query("not novel")["dice_mean"].mean())
    zero_shot = read_experiment_table(results_path, "summary", "generalized_zero_shot")
    assert zero_shot["recall_harmonic_mean"].notna().all()


def test_report_ranks_error_metrics_ascending_and_plots_masks(results_path):
    page = (results_path / "report/index.html").read_text()
    assert "unet demons, 2-shot, with landmark_error" in page
    assert "are missing" not in page
    for figure in (
        "segmentation/overlays",
        "segmentation/forest",
        "known_deformations/deformations",
    ):
        assert (results_path / f"report/figures/{figure}.svg").exists()


@pytest.mark.parametrize(
    ("experiment", "learner"), [("segmentation", "mean_mask"), ("known_deformations", "demons")]
)
def test_predict_writes_masks_at_the_input_image_size(results_path, tmp_path, experiment, learner):
    Phantom(image_size=80, patients=14, masks=True).write_dataset(
        tmp_path / "support", ignore_progress
    )
    models = read_experiment_table(results_path, "models", experiment)
    trial = models.query("learner == @learner")["trial_id"].item()
    image_path = tmp_path / "support/images/00000005_000.png"
    output_directory = tmp_path / "predicted"
    arguments = ["predict", results_path, tmp_path / "support", image_path]
    arguments += ["--trial", trial, "--out", output_directory]
    assert main(list(map(str, arguments))) == 0
    predicted_mask = np.asarray(Image.open(output_directory / "1" / image_path.name)) == 255
    true_mask = np.asarray(Image.open(tmp_path / "support/masks" / image_path.name)) == 1
    assert 2 * (predicted_mask & true_mask).sum() / (predicted_mask.sum() + true_mask.sum()) > 0.6
    assert (output_directory / image_path.name).exists() == (learner == "demons")
    assert main(list(map(str, arguments))) == 2
