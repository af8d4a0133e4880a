"""Ids, episodes, state dict keys and outputs must equal those of the released commit."""

import json

import numpy as np
import pytest

from learners.methods.adaptation.config import AdaptationConfig
from learners.trial.fingerprint import build_fingerprint
from tests.builders import build_spec
from tests.golden import values

EXPECTED = json.loads((values.DIRECTORY / "format_1.json").read_text())
REVISED_METHODS = {"da_ml", "data_ml", "finetune", "fomaml", "maml", "meta_sgd", "reptile", "ta_ml"}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=0.01 * np.abs(expected).max())


def test_ids_change_only_with_a_methods_revision(tmp_path, monkeypatch):
    values.write_inputs(tmp_path)
    ids = values.compute_ids(tmp_path)
    changed = {cell for cell, expected in EXPECTED["ids"].items() if ids[cell] != expected}
    assert changed == {cell for cell in ids if cell.split()[2] in REVISED_METHODS}
    monkeypatch.setattr(AdaptationConfig, "revision", 1)
    assert values.compute_ids(tmp_path) == EXPECTED["ids"]


def test_a_new_key_changes_an_id_only_when_it_is_not_the_default():
    assert "center_features" not in build_fingerprint(build_spec("maml"))
    assert build_fingerprint(build_spec("maml", center_features=False))["center_features"] is False


def test_seed_labels_give_unchanged_data():
    assert values.compute_seeded_hashes() == EXPECTED["seeded_hashes"]
    for label, actual in values.compute_seeded_values().items():
        np.testing.assert_allclose(actual, EXPECTED["seeded_values"][label], rtol=2e-3)


@pytest.mark.parametrize("case", EXPECTED["outputs"])
@pytest.mark.slow
def test_state_dict_and_outputs_are_unchanged(case):
    spec = values.build_case(case)
    assert values.hash_state_dict(spec) == EXPECTED["state_dicts"][case]
    assert_close(values.compute_outputs(spec), EXPECTED["outputs"][case])


@pytest.mark.parametrize("name", EXPECTED["augmented_outputs"])
def test_augmented_outputs_are_unchanged(name):
    spec = values.build_case("classification protonet trained", augmentation=name)
    assert_close(values.compute_outputs(spec), EXPECTED["augmented_outputs"][name])
