"""Counts multiply-accumulates, the unit that fvcore and the papers call FLOPs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from data_prep.cache import ensure_cached
from data_prep.hashing import compute_digest
from learners.backbones.factory import get_architecture
from learners.backbones.spec import BackboneSpec
from learners.kernels.dispatch import disable_kernel_overrides
from learners.methods.base import Learner
from learners.trial.runner import TrialData, sample_training_episodes, sample_trial_episodes
from learners.trial.spec import TrialSpec


def count_episode_operations(
    learner: Learner, spec: TrialSpec, data: TrialData
) -> dict[str, float]:
    """Count the operations of one test episode and one training episode.

    This updates the BatchNorm statistics of `learner`, so call it after every other use.
    """
    assert data.test
    test_episode = sample_trial_episodes(spec, data.test.pool, 1, 0, "count")
    test_batch = spec.task_definition.load_batch(data.test, test_episode)
    with torch.no_grad():
        counts = {
            "backbone_flops": count_backbone_operations(spec.backbone) * spec.shape.images,
            "test_flops": count_operations(lambda: learner(test_batch)),
        }
    if data.training and spec.training:
        config = spec.training.model_copy(update={"train_episodes": 1, "task_pool": None})
        episode = sample_training_episodes(replace(spec, training=config), data.training.pool, 0)
        train_batch = spec.task_definition.load_batch(data.training, episode)
        learner.train()
        counts["train_flops"] = count_operations(lambda: learner.loss(train_batch).sum().backward())
    return {name: float(count) for name, count in counts.items()}


def count_backbone_operations(spec: BackboneSpec) -> int:
    """Count the matrix products and convolutions for one image, including attention."""

    def write_count(path: Path) -> None:
        network = get_architecture(spec).build(spec.image_size, None).eval()
        image = torch.zeros(1, 3, spec.image_size, spec.image_size)
        with torch.no_grad():
            path.write_text(str(count_operations(lambda: network(image))))

    key = f"backbones/{compute_digest('products', vars(spec))}.txt"
    return int(ensure_cached(key, write_count).read_text())


def count_operations(function: Callable[[], object]) -> int:
    """Count the matrix products and convolutions of `function`, including backward passes."""
    with disable_kernel_overrides(), sdpa_kernel(SDPBackend.MATH), _OperationCounter() as counter:
        function()
    return counter.operation_count


class _OperationCounter(TorchDispatchMode):
    """Replaces PyTorch's `FlopCounterMode`, which fails on an inner loop's `autograd.grad`."""

    def __init__(self) -> None:
        super().__init__()
        self.operation_count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # PyTorch's formula for the weight gradient ignores `groups`. args[7] is `transposed`.
        if func is torch.ops.aten.convolution_backward.default and not args[7]:
            grad_output, _, weight, *_, output_mask = args
            self.operation_count += sum(output_mask[:2]) * grad_output.numel() * weight[0].numel()
        elif formula := flop_registry.get(func.overloadpacket):
            self.operation_count += formula(*args, **(kwargs or {}), out_val=result) // 2
        return result
