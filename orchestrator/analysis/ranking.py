"""Selects an experiment's primary cell, and ranks the cells that are comparable with it."""

from typing import NamedTuple

from orchestrator.analysis.results import CellResults, ExperimentResults

# Cells with equal values on these axes are evaluated on the same test episodes.
EPISODE_AXES = (
    "shots",
    "ways",
    "queries",
    "test_episodes",
    "separate_patients",
    "match_on",
    "shots_in",
)


class _ProtocolRank(NamedTuple):
    """A sort key that is larger for a stricter protocol, and then for more shots."""

    separates_patients: bool
    is_inductive: bool
    matches_metadata: bool
    shots: int


def select_primary_cell(experiment: ExperimentResults) -> CellResults | None:
    """Return the prespecified cell, or else the best cell with the highest `_ProtocolRank`.

    Only cells with a finished trial are candidates. Return None if there is no such cell.
    """
    prespecified = experiment.prespecified_cells
    if prespecified and prespecified[0].finished_runs:
        return prespecified[0]
    if not (candidates := [cell for cell in experiment.cells if cell.finished_runs]):
        return None
    strictest = max(candidates, key=_get_protocol_rank)
    return next(
        cell
        for cell in rank_comparable_cells(experiment, strictest)
        if _get_protocol_rank(cell) == _get_protocol_rank(strictest)
    )


def rank_comparable_cells(
    experiment: ExperimentResults, reference: CellResults
) -> list[CellResults]:
    """Return the finished cells evaluated on the same episodes as `reference`, best first."""
    metric = experiment.record.primary_metric
    episode_key = _get_episode_key(reference)
    comparable = [
        cell
        for cell in experiment.cells
        if cell.finished_runs and _get_episode_key(cell) == episode_key
    ]
    return sorted(
        comparable,
        key=lambda cell: cell.summarize_metric(metric).mean,
        reverse=experiment.record.metrics[metric] == "higher",
    )


def _get_protocol_rank(cell: CellResults) -> _ProtocolRank:
    protocol_flags = cell.record.marks
    return _ProtocolRank(
        separates_patients=protocol_flags.get("separate_patients", True),
        is_inductive=not protocol_flags.get("transductive"),
        matches_metadata=cell.record.coordinates.get("match_on") not in (None, "null"),
        shots=cell.shots,
    )


def _get_episode_key(cell: CellResults) -> list[object]:
    return [cell.record.coordinates.get(axis) for axis in EPISODE_AXES]
