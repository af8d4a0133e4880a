"""The sweep command: runs a sweep, or prints its plan and its estimated cost."""

from argparse import Namespace

from orchestrator.cli.report_output import get_exit_status, print_report
from orchestrator.cli.result import ExitStatus
from orchestrator.console import console, ignore_sighup
from orchestrator.pipeline import (
    ExpandedSweep,
    ProbeEstimate,
    execute_sweep,
    expand_sweep,
    plan_sweep,
    probe_sweep,
)
from orchestrator.planning.experiment_records import build_notes
from orchestrator.planning.grid import Grid
from orchestrator.planning.plan import CellPlan


def run_command(options: Namespace) -> ExitStatus:
    is_dry_run = options.plan or options.probe
    if not is_dry_run:
        ignore_sighup()
    expanded = expand_sweep(options.file, options.overrides, options.only)
    _print_trial_counts(expanded.grids)
    if is_dry_run:
        return _execute_dry_run(expanded, probe=options.probe)
    report = execute_sweep(expanded, options.out, options.keep)
    print_report(report)
    return get_exit_status(report)


def _execute_dry_run(expanded: ExpandedSweep, *, probe: bool) -> ExitStatus:
    plans = plan_sweep(expanded)
    for grid in expanded.grids:
        _print_plan(grid.name, [plan for plan in plans if plan.grid is grid])
    if not probe:
        return ExitStatus.SUCCESS
    estimate = probe_sweep(expanded.sweep, plans)
    _print_estimate(estimate)
    return ExitStatus.TRIALS_FAILED if estimate.failure_count else ExitStatus.SUCCESS


def _print_trial_counts(grids: list[Grid]) -> None:
    for grid in grids:
        seed_count = len(grid.experiment.seed_list)
        console.print(
            f"{grid.name}: {grid.trial_count:,} trials "
            f"({len(grid.cells):,} cells x {seed_count} seeds)"
        )
    if len(grids) > 1:
        console.print(f"Total: {sum(grid.trial_count for grid in grids):,} trials")


def _print_plan(name: str, plans: list[CellPlan]) -> None:
    console.print(f"\n{name}: all episode shapes are feasible.")
    trial_counts = {plan.study.id: plan.study.tuning.trials for plan in plans if plan.study}
    if trial_counts:
        console.print(
            f"  Tuning: {len(trial_counts):,} studies, {sum(trial_counts.values()):,} trials."
        )
    for note in build_notes(plans):
        console.print(f"  {note}")


def _print_estimate(estimate: ProbeEstimate) -> None:
    console.print("\nEstimated from a few episodes of each cell, without early stopping:")
    for (stage, unit), hours in sorted(estimate.hours.items()):
        console.print(f"  {stage}: {hours:.3g} {unit}-hours")
