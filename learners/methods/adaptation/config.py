"""The sweep keys of the inner loop."""

from typing import Annotated, Any, ClassVar, Literal, Self

import torch

from data_prep.config import CaseInsensitive, NonNegativeInt, PositiveFloat, PositiveInt
from learners.methods.base import Method
from learners.rates import OptimizerName, Rate, get_inner_lr_range
from learners.tasks.base import CLASSIFICATION, REGISTRATION, SEGMENTATION, Task

MAX_GRAPH_BYTES = 7 << 30
MAX_GPU_GRAPH_FRACTION = 0.25  # Of a GPU's memory, if that exceeds MAX_GRAPH_BYTES.


class AdaptationConfig(Method):
    """The keys that all gradient-based methods share."""

    revision = 2
    family = "initialization"
    tasks: ClassVar[tuple[str, ...]] = (*CLASSIFICATION, *SEGMENTATION, *REGISTRATION)
    training_defaults: ClassVar[dict[str, Any]] = {"clip_norm": 10.0}

    inner_lr: PositiveFloat | None = None
    """The inner learning rate. Default: the tuned value, or else the optimizer's default."""
    inner_steps: PositiveInt = 5
    """Gradient steps on the support set, in training and at test time."""
    inner_optimizer: OptimizerName = "sgd"
    """`sgd`, `adam` or `lion`. Lion's sign has no derivative, so it makes MAML first order."""
    head: Annotated[Literal["zero", "learned"], CaseInsensitive] = "zero"
    """The classifier's initialization in each episode: `zero`, which makes the result independent
    of the class order, or `learned` weights, as in the original MAML."""
    center_features: bool = True
    """In classification with `head: zero`, subtract the mean of the support features from all
    features. Without it, the adapted head often predicts a single class."""
    transductive: bool = False
    """Normalize the queries with their own BatchNorm statistics. Tables flag this setting."""
    curve_steps: NonNegativeInt = 0
    """Extend the adaptation curve to this many steps, if that exceeds `inner_steps`."""

    @classmethod
    def load_stored(cls, settings: dict[str, Any]) -> Self:
        # Models of revision 1 lack this key, and were trained on uncentered features.
        return super().load_stored({"center_features": False} | settings)

    @property
    def has_fixed_ways(self) -> bool:
        return self.head == "learned"

    def validate_task(self, task: str) -> str | None:
        if task in REGISTRATION and self.head == "zero":
            return f"`task: {task}` does not support `head: zero`. Set `head: learned`."
        return super().validate_task(task)

    def rates(self) -> dict[str, Rate]:
        return {"inner_lr": get_inner_lr_range(self.inner_optimizer)}

    def get_task_search_space(
        self, task: Task, *, updates_pretrained_weights: bool
    ) -> dict[str, Rate]:
        default = get_inner_lr_range(
            self.inner_optimizer, updates_pretrained_weights=updates_pretrained_weights
        )
        return self.rates() | {"inner_lr": task.inner_lr_ranges.get(self.inner_optimizer, default)}

    def count_retained_graphs(self, support_bytes: int) -> int:
        if not self.second_order:
            return 1
        if self.should_recompute(support_bytes, torch.device("cpu")):
            return 3
        return 2 * self.inner_steps + 1

    def should_recompute(self, support_bytes: int, device: torch.device) -> bool:
        """Return whether to save memory by recomputing each inner step in the backward pass."""
        max_bytes: float = MAX_GRAPH_BYTES
        if device.type == "cuda":
            total_bytes = torch.cuda.get_device_properties(device).total_memory
            max_bytes = max(max_bytes, MAX_GPU_GRAPH_FRACTION * total_bytes)
        return (2 * self.inner_steps + 1) * support_bytes > max_bytes

    @property
    def second_order(self) -> bool:
        return False

    @property
    def inner_loop_cost(self) -> int:
        return 3 if self.second_order else 1

    @property
    def adaptation_steps(self) -> int:
        return self.inner_steps

    @property
    def is_transductive(self) -> bool:
        return self.transductive
