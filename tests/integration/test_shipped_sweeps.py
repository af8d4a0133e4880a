import pytest

from data_prep.progress import ignore_progress
from data_prep.readers.phantom import Phantom
from orchestrator.cli.main import main
from orchestrator.config.loader import build_readers, load_sweep
from orchestrator.config.reference import render_reference
from orchestrator.planning.grid import expand_grids
from tests.builders import REPOSITORY, read_csv_rows, write_aptos, write_mini_imagenet
from tests.commands import read_trial_rows, start_command, wait_for_exit

FULL_SWEEP = REPOSITORY / "sweeps/full.yaml"
EXPECTED_TRIAL_COUNTS = {
    "quickstart": [24],
    "frozen": [1000],
    "full": [1000, 400, 400],
    "chest_paper": [300, 240],
    "retinopathy_paper": [80, 80, 240],
    "review": [63, 30, 18, 6, 6],
    "segmentation": [32],
    "registration": [12, 12],
    "best": [40],
}


@pytest.mark.parametrize(
    "path", sorted(FULL_SWEEP.parent.glob("*.yaml")), ids=lambda path: path.stem
)
def test_shipped_sweep_expands_to_the_expected_trial_counts(path):
    sweep = load_sweep(path)
    assert [
        grid.trial_count for grid in expand_grids(sweep, build_readers(sweep))
    ] == EXPECTED_TRIAL_COUNTS[path.stem]


def test_plan_prints_trial_counts_before_reporting_missing_data(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["sweep", str(FULL_SWEEP), "--plan"]) == 2
    captured = capsys.readouterr()
    assert "chest: 1,000 trials" in captured.out
    assert "retinopathy: 400 trials" in captured.out
    assert "nihcc.app.box.com" in captured.err
    assert not list(tmp_path.iterdir())


def test_reduced_full_sweep_runs_on_generated_data(tmp_path):
    overrides = [
        *(
            f"datasets.{name}.root={tmp_path / name}"
            for name in ("chest", "aptos", "mini_imagenet")
        ),
        "datasets.*.image_size=16",
        "experiments.*.backbone=conv4",
        "experiments.*.shots=[1]",
        "experiments.*.omega=[1, 5]",
        *(
            f"experiments.*.{key}=2"
            for key in ("queries", "train_episodes", "test_episodes", "inner_steps")
        ),
        "experiments.*.seeds=1",
        "experiments.*.tune={trials: 1, shots: 1, episodes: 2, checks: 1}",
    ]
    results_path = tmp_path / "results"
    arguments = [
        FULL_SWEEP,
        "--out",
        results_path,
        *(f"--set={override}" for override in overrides),
    ]

    Phantom(image_size=32, patients=140).write_dataset(tmp_path / "chest", ignore_progress)
    wait_for_exit(start_command("sweep", *arguments, "--only", "chest"))
    chest_rows = read_trial_rows(results_path)
    assert [row["learner"] for row in chest_rows] == ["protonet", "relationnet", "maml", "fomaml"]

    (tmp_path / "chest").rename(tmp_path / "moved")
    write_aptos(tmp_path / "aptos", 24)
    write_mini_imagenet(tmp_path / "mini_imagenet", 5, 4)
    output = wait_for_exit(
        start_command(
            "sweep", *arguments, "--only=retinopathy", "--only=retinopathy_across_domains"
        )
    )
    assert "fellow eye" in output
    rows = read_trial_rows(results_path)
    assert [row["trial_id"] for row in rows[:4]] == [row["trial_id"] for row in chest_rows]
    variants = [
        ("maml", ""),
        ("da_ml", "1"),
        ("da_ml", "5"),
        ("ta_ml", ""),
        ("data_ml", "1"),
        ("data_ml", "5"),
    ]
    assert [(row["learner"], row["omega"]) for row in rows[4:]] == variants * 2
    assert len({row["test_episodes_hash"] for row in rows[4:]}) == 1
    assert [bool(row["kappa"]) for row in rows] == [False] * 4 + [True] * 12
    studies = {row["study"] for row in read_csv_rows(results_path / "report/tuned_rates.csv")}
    assert len(studies) == 16
    assert {row["step"] for row in read_csv_rows(results_path / "report/adaptation.csv")} == {
        "0",
        "1",
        "2",
    }


def test_key_reference_matches_the_code():
    assert (REPOSITORY / "docs/keys.md").read_text() == render_reference() + "\n"
