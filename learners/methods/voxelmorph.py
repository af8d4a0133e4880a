"""VoxelMorph (Balakrishnan et al., IEEE TMI 2019), weakly supervised by the support masks.

The U-Net trains on base pairs without masks. At test time it adapts to the support pairs, with
the overlap of their masks added to the loss, and then registers each query in one pass.
"""

from torch import Tensor

from learners.data.batch import EpisodeBatch
from learners.methods.adaptation.learner import AdaptationMethod, MamlLearner
from learners.methods.base import METHODS, Learner, LearnerContext
from learners.tasks.base import REGISTRATION


class VoxelMorphLearner(MamlLearner):
    def __init__(self, setup: LearnerContext, config: AdaptationMethod) -> None:
        super().__init__(setup, config)
        self.adapts_per_query = False

    def loss(self, batch: EpisodeBatch) -> Tensor:
        return self.task.compute_query_loss(self.predict(self.adapt(batch, step_count=0)), batch)


@METHODS.register("voxelmorph")
class VoxelMorph(AdaptationMethod):
    family = "no meta-learning"
    tasks = REGISTRATION
    revision = 1

    def build(self, setup: LearnerContext) -> Learner:
        return VoxelMorphLearner(setup, self)
