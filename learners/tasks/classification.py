"""Classification: outputs are logits of shape (episodes, queries, ways)."""

from dataclasses import replace

import torch
from torch import Tensor

from learners.data.augmentations import AUGMENTATIONS
from learners.data.batch import EpisodeBatch
from learners.tasks.base import TASKS, Task


class Classification(Task):
    name = "classification"
    supports_centering = True
    augmentations = tuple(AUGMENTATIONS)

    def count_head_outputs(self, ways: int) -> int:
        return ways

    def compute_query_loss(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        return -(batch.targets * outputs.log_softmax(-1)).sum(-1).mean(1)

    def compute_support_loss(self, outputs: Tensor, batch: EpisodeBatch) -> Tensor:
        return -((batch.labels * outputs.log_softmax(-1)).sum(-1) * batch.sample_weights).sum(1)

    def merge_query_into_support(self, batch: EpisodeBatch) -> EpisodeBatch:
        query_by_class = batch.query.unflatten(1, (batch.classes.shape[1], -1))
        return replace(batch, support=torch.cat([batch.support, query_by_class], dim=2))


TASKS.register("classification")(Classification())
