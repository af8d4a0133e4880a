"""Per-cell estimates that require the stored predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from data_prep.episodes.indices import EpisodeIndices
from learners.metrics.scorers import Scorer
from orchestrator.analysis.bootstrap import Bootstrap, Estimate, GroupTotals
from orchestrator.analysis.clinical import compute_clinical_scores, compute_disease_log_odds
from orchestrator.analysis.dataset_table import DatasetTable
from orchestrator.analysis.metadata_baselines import MetadataBaselines
from orchestrator.analysis.results import CellResults, ExperimentResults
from orchestrator.tracking.run_store import PREDICTIONS, RunStore
from orchestrator.tracking.sweep_run import SweepRun

# Arrays of `predictions.npz`, in the order of the fields of `EpisodeIndices`.
INDEX_ARRAY_NAMES = ("classes", "support", "query", "answers")


class CellPredictions(NamedTuple):
    episodes: EpisodeIndices
    """The test episodes of all finished seeds, indexing rows of the dataset."""
    outputs: np.ndarray


@dataclass(frozen=True)
class BaselineEstimate:
    name: str
    recall: Estimate
    seed_recalls: list[float]


@dataclass(frozen=True)
class EpisodeStatistics:
    """Statistics shared by all cells that are evaluated on the same episodes."""

    ways: int
    patient_count: int
    leaked_query_fraction: float
    """The fraction of queries whose patient is also in the support set of their episode."""
    baselines: list[BaselineEstimate]


@dataclass(frozen=True)
class SubgroupEstimate:
    column: str
    value: str
    image_count: int
    patient_count: int
    class_count: int
    mean_score: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class CellEstimates:
    primary_score: Estimate
    """The experiment's primary metric."""
    main_metric_score: Estimate
    """The task's main metric, which subgroups and metadata baselines also use."""
    episode_statistics: EpisodeStatistics
    subgroups: list[SubgroupEstimate]
    clinical_metrics: dict[str, list[float]]
    """Per-seed metrics of disease versus normal. Empty without a normal class."""

    @property
    def best_baseline(self) -> BaselineEstimate | None:
        baselines = self.episode_statistics.baselines
        return max(baselines, key=lambda baseline: baseline.recall.value, default=None)


type EstimatesByCell = Mapping[CellResults, CellEstimates]


def load_predictions(store: RunStore, cell: CellResults, scorer: Scorer) -> CellPredictions:
    """Concatenate the stored predictions of all finished seeds of `cell`."""
    run_arrays = [store.read_arrays(run.run_id, PREDICTIONS) for run in cell.finished_runs.values()]

    def concatenate_runs(name: str) -> np.ndarray:
        return np.concatenate([seed_arrays[name] for seed_arrays in run_arrays])

    indices = [concatenate_runs(name).astype(np.int64) for name in INDEX_ARRAY_NAMES]
    return CellPredictions(EpisodeIndices(*indices), concatenate_runs(scorer.outputs_name))


def compute_cell_estimates(experiment: ExperimentResults, store: RunStore) -> EstimatesByCell:
    """Return the estimates of each cell that has a finished trial."""
    record = experiment.record
    csv_content = SweepRun(store).read_artifact(record.dataset_table)
    table = DatasetTable(csv_content, list(record.classes.values()), record.test_patients)
    analyzer = CellAnalyzer(experiment, table)
    return {
        cell: analyzer.analyze_cell(cell, load_predictions(store, cell, record.scorer))
        for cell in experiment.cells
        if cell.finished_runs
    }


class CellAnalyzer:
    """Analyzes the cells of one experiment on shared resamples, so that estimates are paired."""

    def __init__(self, experiment: ExperimentResults, table: DatasetTable) -> None:
        record = experiment.record
        self._table = table
        self._primary_metric = record.primary_metric
        self._operating_point = record.clinical
        self._scorer = record.scorer
        # Metadata baselines are classifiers, so they apply only to tasks with a chance level.
        has_chance_level = self._scorer.get_chance_level(self._scorer.main_metric, 2) is not None
        self._baselines = MetadataBaselines(
            table.metadata if has_chance_level else table.metadata[[]]
        )
        self._bootstrap = Bootstrap(
            table.patients, table.labels, record.test_patients, experiment.seeds
        )
        self._statistics_cache: dict[tuple[str, ...], EpisodeStatistics] = {}

    def analyze_cell(self, cell: CellResults, predictions: CellPredictions) -> CellEstimates:
        episodes, outputs = predictions
        main_metric = self._scorer.main_metric
        estimates = {}
        influence_values = {}
        for metric in {self._primary_metric, main_metric}:
            episode_scores, influence_values[metric] = self._scorer.compute_influence_values(
                metric, outputs, episodes
            )
            estimates[metric] = self._bootstrap.estimate_score(
                cell.get_values_by_seed(metric), episodes, episode_scores, influence_values[metric]
            )
        seeds = list(cell.finished_runs)
        cache_key = tuple(run.tags["test_episodes_hash"] for run in cell.finished_runs.values())
        if cache_key not in self._statistics_cache:
            self._statistics_cache[cache_key] = self._compute_episode_statistics(episodes, seeds)
        row_totals = self._bootstrap.sum_by_row(episodes.query, influence_values[main_metric])
        return CellEstimates(
            primary_score=estimates[self._primary_metric],
            main_metric_score=estimates[main_metric],
            episode_statistics=self._statistics_cache[cache_key],
            subgroups=self._estimate_subgroups(row_totals),
            clinical_metrics=self._compute_clinical_metrics(predictions, len(seeds)),
        )

    def _compute_clinical_metrics(
        self, predictions: CellPredictions, seed_count: int
    ) -> dict[str, list[float]]:
        if not (operating_point := self._operating_point):
            return {}
        disease_log_odds, is_positive = compute_disease_log_odds(
            predictions.episodes, predictions.outputs, operating_point.normal
        )
        seed_metrics = [
            compute_clinical_scores(seed_log_odds, seed_is_positive, operating_point)
            for seed_log_odds, seed_is_positive in zip(
                np.split(disease_log_odds, seed_count),
                np.split(is_positive, seed_count),
                strict=True,
            )
        ]
        return {name: [metrics[name] for metrics in seed_metrics] for name in seed_metrics[0]}

    def _compute_episode_statistics(
        self, episodes: EpisodeIndices, seeds: list[int]
    ) -> EpisodeStatistics:
        query_patients = self._table.patients[episodes.query]
        support_patients = self._table.patients[episodes.support].reshape(len(episodes), -1)
        is_leaked = np.zeros(query_patients.shape, bool)
        for patients in support_patients.T:
            is_leaked |= query_patients == patients[:, None]
        occurrences = np.bincount(np.concatenate([query_patients, support_patients], axis=None))
        return EpisodeStatistics(
            ways=episodes.classes.shape[1],
            patient_count=int((occurrences > 0).sum()),
            leaked_query_fraction=float(is_leaked.mean()),
            baselines=[
                self._estimate_baseline(name, episodes, seeds) for name in self._baselines.features
            ],
        )

    def _estimate_baseline(
        self, name: str, episodes: EpisodeIndices, seeds: list[int]
    ) -> BaselineEstimate:
        accuracies = self._baselines.compute_query_accuracies(name, episodes)
        seed_recalls = accuracies.reshape(len(seeds), -1).mean(1).tolist()
        recall = self._bootstrap.estimate_score(
            dict(zip(seeds, seed_recalls, strict=True)), episodes, accuracies.mean(1), accuracies
        )
        return BaselineEstimate(name, recall, seed_recalls)

    def _estimate_subgroups(self, row_totals: GroupTotals) -> list[SubgroupEstimate]:
        subgroups = []
        for (column, value), subgroup_mask in self._table.subgroup_masks.items():
            row_mask = subgroup_mask & (row_totals.counts > 0)
            if not row_mask.any():
                continue
            estimate = self._bootstrap.estimate_class_balanced_mean(
                GroupTotals(row_totals.counts * row_mask, row_totals.sums * row_mask)
            )
            subgroups.append(
                SubgroupEstimate(
                    column=column,
                    value=value,
                    image_count=int(row_mask.sum()),
                    patient_count=len(set(self._table.patients[row_mask])),
                    class_count=len(set(self._table.labels[row_mask])),
                    mean_score=estimate.value,
                    interval=estimate.compute_interval(),
                )
            )
        return subgroups
