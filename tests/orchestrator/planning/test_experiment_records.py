from orchestrator.planning.experiment_records import build_class_keys, build_notes
from tests.sweep_files import plan_experiment, write_sweep_file


def test_notes_state_generated_images_patient_overlap_and_transduction(tmp_path):
    path = write_sweep_file(tmp_path)
    plans = plan_experiment(path, separate_patients="false", transductive="true")
    text = " ".join(build_notes(plans))
    assert all(phrase in text for phrase in ("generated", "not separated", "Transductive"))
    assert "not separated" not in " ".join(build_notes(plan_experiment(path)))


def test_class_keys_are_unique_when_sanitized_names_collide():
    assert len(set(build_class_keys(("a&b", "a@b", "<script>")).values())) == 3
