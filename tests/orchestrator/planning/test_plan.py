import re
from dataclasses import replace

import pytest

from data_prep.cache import get_cache_path
from data_prep.episodes.pool import SamplePool
from data_prep.errors import InputError
from learners.backbones.factory import resolve_backbone
from orchestrator.planning.experiment_records import build_notes
from tests.builders import write_mini_imagenet
from tests.sweep_files import SWEEP_YAML, list_trial_ids, plan_experiment, write_sweep_file


@pytest.fixture
def sweep_path(tmp_path):
    return write_sweep_file(tmp_path)


def test_axis_adds_no_cells_when_the_method_ignores_it(sweep_path):
    plans = plan_experiment(
        sweep_path,
        learner="[protonet, da_ml]",
        shots=1,
        omega="[1, 3]",
        frozen="true",
        outer_lr="[0.1, 0.2]",
    )
    axes = ("learner", "outer_lr", "omega")
    assert [[plan.cell.coordinates[axis] for axis in axes] for plan in plans] == [
        ["protonet", None, None],
        *(["da_ml", outer_lr, omega] for outer_lr in (0.1, 0.2) for omega in (1, 3)),
    ]


@pytest.mark.parametrize(
    ("settings", "expected_changes"),
    [
        ({"inner_steps": 2}, [False, False, True, True]),
        ({"learner_settings": "{protonet: {outer_lr: 0.5}}"}, [True, True, False, False]),
        ({"separate_patients": "false"}, [True] * 4),
        ({"smote": "support"}, [True] * 4),
        ({"omega": 3, "seeds": 2, "pretrained": "false"}, [False] * 4),
    ],
)
def test_trial_id_changes_only_with_settings_that_the_trial_uses(
    sweep_path, settings, expected_changes
):
    old_ids = list_trial_ids(plan_experiment(sweep_path))
    new_ids = list_trial_ids(plan_experiment(sweep_path, **settings))
    assert [old != new for old, new in zip(old_ids, new_ids, strict=True)] == expected_changes


def test_study_is_shared_across_shots_and_seeds_and_tunes_only_unset_keys(sweep_path):
    plans = plan_experiment(sweep_path, tune="{}")
    tuned_keys = [plan.study and list(plan.study.search_space) for plan in plans]
    assert tuned_keys == [None, None, ["inner_lr"], ["inner_lr"]]
    other_plans = plan_experiment(sweep_path, tune="{}", shots=3, seeds=2, test_episodes=7)
    assert plans[2].study.id == plans[3].study.id == other_plans[1].study.id
    assert plan_experiment(sweep_path, tune="{}", frozen="true")[2].study.id != plans[2].study.id


@pytest.mark.parametrize("stops_early", [False, True])
def test_rule_2_test_split_is_disjoint_from_training_and_validation(sweep_path, stops_early):
    early_stopping = "{}" if stops_early else "null"
    plans = plan_experiment(sweep_path, tune="{}", smote="support", early_stopping=early_stopping)
    plan = plans[-1]

    def load_patients_and_classes(reference):
        pool = SamplePool.load(get_cache_path(reference.pool))
        rows = plan.splits.test_dataset.table.loc[[*pool.row, *pool.partner]]
        return {(column, value) for column in ("patient", "label") for value in rows[column]}

    study_data = plan.study.data_spec
    test = load_patients_and_classes(plan.data_spec.test)
    training = load_patients_and_classes(plan.data_spec.training)
    study_training = load_patients_and_classes(study_data.training)
    validation = load_patients_and_classes(study_data.validation)
    assert study_data.test is None
    assert not test & (study_training | validation | training)
    assert not study_training & validation
    assert bool(training & validation) != stops_early
    assert plan.data_spec.validation == (study_data.validation if stops_early else None)


def test_pretrained_must_be_explicit_when_pretraining_saw_the_test_images(tmp_path, monkeypatch):
    def resolve_fake_backbone(*arguments, pretrained, **options):
        spec = resolve_backbone(*arguments, pretrained=False)
        return replace(spec, weights="w", pretraining="ImageNet") if pretrained else spec

    monkeypatch.setattr("orchestrator.planning.trial_specs.resolve_backbone", resolve_fake_backbone)
    root = write_mini_imagenet(tmp_path / "mini", 2, 4)
    text = re.sub("phantom.*", f"mini_imagenet, root: '{root}'}}", SWEEP_YAML)
    sweep_path = write_sweep_file(tmp_path, text)
    with pytest.raises(InputError, match="pretrained on ImageNet, which contains the test images"):
        plan_experiment(sweep_path, shots=1, queries=1)
    for pretrained in (True, False):
        plans = plan_experiment(sweep_path, shots=1, queries=1, pretrained=pretrained)
        assert ("Pretraining leakage" in " ".join(build_notes(plans))) == pretrained
