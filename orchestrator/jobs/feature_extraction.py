"""The feature tables of frozen backbones, and the job that computes one chunk."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from data_prep.cache import ChunkedArray, load_memmap
from data_prep.hashing import compute_digest
from learners.backbones.spec import BackboneSpec
from learners.engine.context import Coroutine, TrialContext
from learners.engine.feature_extraction import REVISION, extract_features
from learners.precision import Precision
from orchestrator.jobs.base import Job
from orchestrator.jobs.resources import ResourceEstimate, estimate_extraction
from orchestrator.planning.data_splits import ImageSubset
from orchestrator.storage.job_storage import JobStorage

CHUNK_ROWS = 512


@dataclass(frozen=True)
class FeatureTable:
    subset: ImageSubset
    backbone: BackboneSpec
    precision: Precision

    @cached_property
    def array(self) -> ChunkedArray:
        network = (self.backbone.name, self.backbone.files, self.backbone.definition)
        content_hash = compute_digest(REVISION, self.subset.id, network, self.precision)
        return ChunkedArray(f"features/{content_hash}.npy", self.subset.length, CHUNK_ROWS)


get_feature_table = lru_cache(maxsize=256)(FeatureTable)  # Hashes each key once, not once per job.


@dataclass(frozen=True)
class FeatureExtraction(Job):
    table: FeatureTable
    chunk: range

    @property
    def estimate(self) -> ResourceEstimate:
        return estimate_extraction(
            self.table.backbone, len(self.chunk) * self.table.subset.rotation_count
        )

    @property
    def input_keys(self) -> list[str]:
        subset = self.table.subset
        return [subset.store, subset.rows, *self.table.backbone.files]

    def run(self, context: TrialContext, storage: JobStorage) -> Coroutine[np.ndarray]:
        yield
        table = self.table
        images = load_memmap(table.subset.store)
        rows = load_memmap(table.subset.rows)[self.chunk.start : self.chunk.stop]
        return extract_features(
            table.backbone,
            table.precision,
            images,
            rows,
            table.subset.rotation_count,
            context.device,
        )
