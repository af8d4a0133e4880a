import subprocess
import sys

import pytest

from orchestrator.cli.main import main
from orchestrator.cli.result import CommandResult, read_result
from tests.sweep_files import SWEEP_YAML, write_sweep_file

HELP_SCRIPT = """
import contextlib, sys
from orchestrator.cli.main import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert not (imported := {"numpy", "pydantic", "rich", "torch"} & set(sys.modules)), imported
"""


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "experiments.chest.shot=1",
            "experiments.chest: unknown key 'shot'. Did you mean 'shots'?",
        ),
        ("experiments.chest.learner=protonett", "Did you mean 'protonet'?"),
        ("experiments.chest.backbone=densenet12", "Did you mean 'densenet121'?"),
        ("experiments.chest.dataset=chests", "Did you mean 'chest'?"),
        ("experiments.chets.seeds=2", "Did you mean 'chest'?"),
        ("experiments.chest.tune.trails=3", "Did you mean 'trials'?"),
        ("experiments.chest.learner_settings={maml: {inner: 1}}", "Did you mean 'inner_lr'?"),
        ("datasets.chest.kind=fantom", "Did you mean 'phantom'?"),
        ("datasets.chest.patient=9", "Did you mean 'patients'?"),
        ("datasets.chest.test_classes=[Edema, Hernea]", "Did you mean 'Hernia'?"),
        ("experiment=1", "Did you mean 'experiments'?"),
        ("experiments.chest.shots=null", "experiments.chest.shots: this key is required"),
        ("experiments.chest.shots=[1, 0]", "shots: Input should be greater than or equal to 1"),
        ("experiments.chest.shots=1, 5", "not '1, 5'"),
        ("experiments.chest.shots=[]", "the list is empty"),
        ("experiments.chest.seeds=ten", "experiments.chest.seeds: "),
        ("experiments.chest.shots=60", "need 70 images of each test class, but Edema has"),
        ("experiments.chest.ways=4", "need 4 test classes, but there are 3"),
        ("experiments.chest.tune.shots=60", "tuning with tune.shots=60"),
        ("experiments.chest.learner=supervised", "can only predict its training classes"),
        (
            "experiments.chest.backbone=test_efficientnet_gn",
            "the weights of test_efficientnet_gn cannot be fetched",
        ),
        ("experiments.chest.seeds=25001", "the grid has 100,004 trials"),
        ("experiments.chest.seeds=1000000000000", "the limit is 100,000"),
        ("datasets.chest={kind: chestxray14, root: nowhere}", "Download Data_Entry_2017_v2020.csv"),
        ("name=../elsewhere", "name: "),
        ("seeds", "KEY=VALUE"),
    ],
)
def test_sweep_exits_with_status_2_on_invalid_override(
    tmp_path, capsys, monkeypatch, override, message
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    sweep_path = write_sweep_file(tmp_path)
    results_path = tmp_path / "results"
    assert main(["sweep", str(sweep_path), "--out", str(results_path), "--set", override]) == 2
    stderr = capsys.readouterr().err
    assert stderr.startswith(f"error: {sweep_path}: ")
    assert message in stderr
    assert not (results_path / "mlflow.db").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SWEEP_YAML + "    shots: 2\n", 'line 12: found duplicate key "shots"'),
        (SWEEP_YAML.replace("    smote", "\tsmote"), "Indent with spaces"),
        ("", "must be a mapping with the keys"),
    ],
)
def test_sweep_exits_with_status_2_on_invalid_yaml(tmp_path, capsys, text, message):
    assert main(["sweep", str(write_sweep_file(tmp_path, text)), "--plan"]) == 2
    assert message in capsys.readouterr().err


def test_result_file_contains_the_printed_error(tmp_path, capsys):
    result_path = tmp_path / "result.json"
    assert main([f"--result-file={result_path}", "status", str(tmp_path)]) == 2
    message = capsys.readouterr().err.removeprefix("error: ").strip()
    assert read_result(result_path) == CommandResult(2, message)


def test_help_imports_no_slow_library():
    subprocess.run([sys.executable, "-c", HELP_SCRIPT], check=True)
