"""Wilcoxon tests between cells that differ on one axis, with Holm's correction."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from learners.metrics.scorers import Direction
from orchestrator.analysis.results import CellResults, ExperimentResults
from orchestrator.analysis.statistics import apply_holm_correction, compute_wilcoxon_p_values

# A cell's value on each axis. None is a wildcard: the cell's method ignores that axis.
type AxisValues = tuple[Any, ...]
type WildcardMask = tuple[bool, ...]
type CellPair = tuple[CellResults, CellResults]


class Comparison(NamedTuple):
    cell_a: CellResults
    cell_b: CellResults
    row: dict[str, Any]
    """The test result, by column of `wilcoxon.csv`."""


def compare_cells(experiment: ExperimentResults) -> Iterator[Comparison]:
    """Yield one comparison for each metric and each pair of cells that differ on one axis."""
    for axis in experiment.record.axes:
        families = _build_holm_families(experiment, axis)
        for metric, direction in experiment.record.metrics.items():
            values = {cell: cell.get_values_by_seed(metric) for cell in experiment.cells}
            rows: dict[CellPair, dict[str, Any]] = {}
            for family in families:
                pairs = [(a, b) for a, b in family if values[a].keys() & values[b].keys()]
                for a, b in pairs:
                    if (a, b) not in rows:
                        rows[a, b] = _build_pair_columns(experiment.name, axis, a, b)
                        rows[a, b] |= _run_paired_test(metric, direction, values[a], values[b])
                p_values = np.array([rows[pair]["p_two_sided"] for pair in pairs])
                adjusted = apply_holm_correction(p_values).tolist()
                for pair, p_holm in zip(pairs, adjusted, strict=True):
                    # A pair that ignores an axis is in one family per value of that axis.
                    # Report its largest adjusted p-value.
                    if p_holm > rows[pair].get("p_holm", -1):
                        rows[pair] |= {"p_holm": p_holm, "family_size": len(pairs)}
            yield from (Comparison(a, b, row) for (a, b), row in rows.items())


def _build_holm_families(experiment: ExperimentResults, axis: str) -> list[list[CellPair]]:
    """Group the pairs that differ on `axis` by their values on the other axes."""
    other_axes = [name for name in experiment.record.axes if name != axis]
    cell_indices = {cell: index for index, cell in enumerate(experiment.cells)}
    cells_by_key: dict[AxisValues, list[CellResults]] = defaultdict(list)
    for cell in experiment.cells:
        if cell.record.coordinates[axis] is not None:
            cells_by_key[tuple(cell.record.coordinates[name] for name in other_axes)].append(cell)
    masks = {_get_wildcard_mask(key) for key in cells_by_key}
    families = {}
    for family_key in _find_most_specific_keys(list(cells_by_key), masks):
        matching_keys = {_apply_wildcard_mask(family_key, mask) for mask in masks}
        cells = sorted(
            (cell for key in matching_keys for cell in cells_by_key.get(key, [])),
            key=cell_indices.__getitem__,
        )
        families[tuple(cells)] = [
            (a, b)
            for a, b in combinations(cells, 2)
            if a.record.coordinates[axis] != b.record.coordinates[axis]
        ]
    return [pairs for pairs in families.values() if pairs]


def _find_most_specific_keys(keys: list[AxisValues], masks: set[WildcardMask]) -> list[AxisValues]:
    """Merge keys that agree on their shared axes, and return those that no other key extends."""
    merged_keys = dict.fromkeys(keys)
    for mask in sorted(masks):
        group = [key for key in keys if _get_wildcard_mask(key) == mask]
        # A hash join on the shared axes, with one index of `group` for each set of shared axes.
        join_indexes: dict[WildcardMask, dict[AxisValues, list[AxisValues]]] = {}
        for merged_key in list(merged_keys):
            unshared_mask = tuple(
                is_wildcard or value is None
                for is_wildcard, value in zip(mask, merged_key, strict=True)
            )
            if unshared_mask not in join_indexes:
                join_indexes[unshared_mask] = defaultdict(list)
                for key in group:
                    shared_values = _apply_wildcard_mask(key, unshared_mask)
                    join_indexes[unshared_mask][shared_values].append(key)
            shared_values = _apply_wildcard_mask(merged_key, unshared_mask)
            for key in join_indexes[unshared_mask].get(shared_values, []):
                merged_keys[_fill_wildcards(merged_key, key)] = None
    merged_masks = {_get_wildcard_mask(key) for key in merged_keys}
    general_keys = {
        masked_key
        for key in merged_keys
        for mask in merged_masks
        if (masked_key := _apply_wildcard_mask(key, mask)) != key
    }
    return [key for key in merged_keys if key not in general_keys]


def _get_wildcard_mask(values: AxisValues) -> WildcardMask:
    return tuple(value is None for value in values)


def _apply_wildcard_mask(values: AxisValues, mask: WildcardMask) -> AxisValues:
    return tuple(
        None if is_wildcard else value for value, is_wildcard in zip(values, mask, strict=True)
    )


def _fill_wildcards(values: AxisValues, fallbacks: AxisValues) -> AxisValues:
    return tuple(
        fallback if value is None else value
        for value, fallback in zip(values, fallbacks, strict=True)
    )


def _build_pair_columns(
    experiment_name: str, axis: str, cell_a: CellResults, cell_b: CellResults
) -> dict[str, Any]:
    coordinates_a = cell_a.record.coordinates
    coordinates_b = cell_b.record.coordinates
    shared_values = _fill_wildcards(tuple(coordinates_a.values()), tuple(coordinates_b.values()))
    return {
        "experiment": experiment_name,
        "axis": axis,
        "a": coordinates_a[axis],
        "b": coordinates_b[axis],
        **dict(zip(coordinates_a, shared_values, strict=True)),
        axis: None,
    }


def _run_paired_test(
    metric: str, direction: Direction, values_a: dict[int, float], values_b: dict[int, float]
) -> dict[str, Any]:
    differences = np.array(
        [value - values_b[seed] for seed, value in values_a.items() if seed in values_b]
    )
    p_values = compute_wilcoxon_p_values(differences if direction == "higher" else -differences)
    return {
        "metric": metric,
        "n": len(differences),
        "mean_difference": float(differences.mean()),
        "p_greater": p_values.greater,
        "p_two_sided": p_values.two_sided,
    }
