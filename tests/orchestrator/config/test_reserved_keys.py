"""`RESERVED_KEYS` lists keys of layers that `learners.methods` cannot import."""

from dataclasses import replace

import pytest

from learners.config import TrainingConfig
from learners.methods.base import METHODS, RESERVED_KEYS
from learners.trial.fingerprint import describe_parameters
from orchestrator.config.schema import CellConfig, Experiment
from tests.builders import build_spec


@pytest.mark.parametrize("config_class", [TrainingConfig, CellConfig, Experiment])
def test_reserved_keys_include_the_fields_of_shared_configs(config_class):
    assert config_class.model_fields.keys() <= RESERVED_KEYS


def test_reserved_keys_include_the_seed_and_all_other_inputs_of_a_trial_id(monkeypatch):
    spec = build_spec("protonet")
    monkeypatch.setitem(METHODS.origins, "protonet", "plugin id")
    backbone = replace(spec.backbone, definition="{}")
    spec = replace(spec, backbone=backbone, pretraining=spec, attributes=((1.0,),))
    keys = describe_parameters(spec).keys() - METHODS["protonet"].model_fields.keys()
    assert {"code", "definition", "pretrained_state", "attributes"} <= keys
    assert keys | {"seed"} <= RESERVED_KEYS
