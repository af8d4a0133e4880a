import pytest

from orchestrator.config.loader import load_sweep
from tests.sweep_files import SWEEP_YAML, list_trial_ids, plan_sweep_file, write_sweep_file


def test_trial_ids_ignore_case_number_format_bom_and_line_endings(tmp_path):
    path = write_sweep_file(tmp_path)
    expected = list_trial_ids(plan_sweep_file(path))
    text = SWEEP_YAML.replace("protonet", "ProtoNet").replace("conv4", "Conv4")
    text = text.replace("off", "false").replace("1e-4", "0.0001").replace("[1, 5]", "[1, '5', 5.0]")
    path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    assert list_trial_ids(plan_sweep_file(path)) == expected


@pytest.mark.parametrize(
    ("stem", "expected"), [("sweep (2)", "sweep _2_"), ("Ro\u0308ntgen", "Röntgen")]
)
def test_load_sweep_derives_a_valid_name_from_the_file_name(tmp_path, stem, expected):
    path = tmp_path / f"{stem}.yaml"
    path.write_text(SWEEP_YAML.partition("\n")[2])
    assert load_sweep(path).name == expected
