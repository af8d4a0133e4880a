"""A small sweep file, and functions that plan sweep files without running them."""

from data_prep.progress import ignore_progress
from orchestrator.config.loader import build_readers, load_sweep
from orchestrator.planning.grid import expand_grids
from orchestrator.planning.plan import compute_trial_id, plan_cells

SWEEP_YAML = """\
name: example
datasets:
  chest: {kind: phantom, image_size: 32, patients: 420}
experiments:
  chest:
    dataset: chest
    backbone: conv4
    learner: [protonet, maml]
    shots: [1, 5]
    smote: off
    outer_lr: 1e-4
"""


def write_sweep_file(directory, text=SWEEP_YAML):
    path = directory / "sweep.yaml"
    path.write_text(text)
    return path


def plan_sweep_file(path, overrides=()):
    sweep = load_sweep(path, overrides)
    readers = build_readers(sweep)
    return plan_cells(expand_grids(sweep, readers), readers, ignore_progress)


def plan_experiment(path, **settings):
    """Plan a file like `SWEEP_YAML`, with `settings` overriding the keys of its experiment."""
    overrides = [f"experiments.chest.{key}={value}" for key, value in settings.items()]
    return plan_sweep_file(path, overrides)


def list_trial_ids(plans):
    return [compute_trial_id(plan.spec, plan.data_spec, 0) for plan in plans]
