"""`build_spec` avoids the planner so that GPU images can run it. It must give the same result."""

import pytest

from learners.tasks.base import TASKS
from tests.builders import ALL_CASES, build_case_spec
from tests.sweep_files import plan_sweep_file, write_sweep_file

SWEEP_TEMPLATE = """
datasets:
  chest: {{kind: phantom, image_size: 32, patients: {patients}, masks: {masks}, {split}}}
experiments:
  chest:
    dataset: chest
    task: {task}
    backbone: {spec.backbone.name}
    learner: {learner}
    frozen: {spec.frozen}
    shots: 2
    queries: {spec.shape.queries}
    train_episodes: 4
    test_episodes: 6
    smote: off
"""


@pytest.mark.parametrize("case", ALL_CASES)
def test_build_spec_equals_the_planners_spec(case, tmp_path):
    task, learner, _ = case.split()
    spec = build_case_spec(case)
    masks = TASKS[task].uses_masks
    text = SWEEP_TEMPLATE.format(
        spec=spec,
        task=task,
        learner=learner,
        masks=masks,
        patients=60 if masks else 420,
        split="test_classes: []" if spec.method.minibatch_size else "",
    )
    (plan,) = plan_sweep_file(write_sweep_file(tmp_path, text))
    assert plan.spec.apply_default_hyperparameters() == spec
