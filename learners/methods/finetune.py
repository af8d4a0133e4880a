"""A baseline: supervised training on the support set only, restarted in each episode."""

from data_prep.config import PositiveInt
from learners.methods.adaptation.learner import AdaptationMethod
from learners.methods.base import METHODS
from learners.rates import OptimizerName


@METHODS.register("finetune")
class FineTune(AdaptationMethod):
    """MAML's inner loop, from weights that were never meta-trained."""

    family = "no meta-learning"

    inner_steps: PositiveInt = 50
    inner_optimizer: OptimizerName = "adam"

    def requires_training(self, *, frozen: bool) -> bool:
        return False
