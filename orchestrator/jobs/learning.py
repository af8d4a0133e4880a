"""The base of the jobs that run a learner."""

from dataclasses import dataclass
from functools import lru_cache

import torch

from data_prep.cache import get_cache_path, load_memmap
from data_prep.episodes.pool import SamplePool
from learners.data.loaders import EpisodeLoader, FeatureLoader, ImageLoader
from learners.trial.runner import TrialData
from learners.trial.spec import TrialSpec
from orchestrator.jobs.base import Job
from orchestrator.jobs.feature_extraction import FeatureTable, get_feature_table
from orchestrator.jobs.resources import ResourceEstimate, estimate_trial
from orchestrator.planning.data_splits import PoolReference, TrialDataSpec


@dataclass(frozen=True)
class LearningJob(Job):
    spec: TrialSpec
    data_spec: TrialDataSpec
    seed: int

    @property
    def estimate(self) -> ResourceEstimate:
        return estimate_trial(self.spec)

    @property
    def group_key(self) -> object:
        """The seeds of a cell have one key, and so do the trials of a tuning round."""
        hyperparameters = dict.fromkeys([*self.spec.method.rates(), "outer_lr"], 1.0)
        return type(self), self.spec.apply_hyperparameters(hyperparameters), self.data_spec

    @property
    def feature_tables(self) -> list[FeatureTable]:
        return list(dict.fromkeys(filter(None, map(self._get_table, self.data_spec.pools))))

    @property
    def input_keys(self) -> list[str]:
        keys = [reference.pool for reference in self.data_spec.pools]
        if self.spec.frozen:
            return keys + [
                key
                for table in self.feature_tables
                for key in (table.array.name, table.subset.rows)
            ]
        keys += [reference.subset.store for reference in self.data_spec.pools]
        return [*keys, *self.spec.backbone.files]

    def open_data(self, device: torch.device) -> TrialData:
        def open_split(reference: PoolReference | None) -> EpisodeLoader | None:
            return (
                _open_loader(reference, self._get_table(reference), device) if reference else None
            )

        data_spec = self.data_spec
        return TrialData(
            open_split(data_spec.training),
            open_split(data_spec.validation),
            open_split(data_spec.test),
            data_spec.class_count,
            data_spec.is_ordinal,
            data_spec.novel,
        )

    def _get_table(self, reference: PoolReference) -> FeatureTable | None:
        spec = self.spec
        return (
            get_feature_table(reference.subset, spec.backbone, spec.precision)
            if spec.frozen
            else None
        )


@lru_cache(maxsize=4)  # The trials of a group, and later groups, share the resident data.
def _open_loader(
    reference: PoolReference, table: FeatureTable | None, device: torch.device
) -> EpisodeLoader:
    pool = _load_pool(reference.pool)
    if table is None:
        return ImageLoader(pool, device, load_memmap(reference.subset.store))
    return FeatureLoader(
        pool, device, load_memmap(table.array.name), load_memmap(table.subset.rows)
    )


@lru_cache(maxsize=16)
def _load_pool(key: str) -> SamplePool:
    return SamplePool.load(get_cache_path(key))
