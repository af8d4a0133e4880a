"""MAML and its first-order form (Finn, Abbeel and Levine, ICML 2017)."""

from learners.methods.adaptation.learner import AdaptationMethod
from learners.methods.base import METHODS
from learners.tasks.base import CLASSIFICATION, SEGMENTATION


@METHODS.register("fomaml")
class FoMaml(AdaptationMethod):
    pass


@METHODS.register("maml")
class Maml(AdaptationMethod):
    tasks = (*CLASSIFICATION, *SEGMENTATION)  # A spatial transformer has no second derivative.

    first_order: bool = False
    """Drop the second derivatives, as `fomaml` does."""

    @property
    def second_order(self) -> bool:
        return not self.first_order and self.inner_optimizer != "lion"
