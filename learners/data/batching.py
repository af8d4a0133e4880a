"""Forward passes in batches of bounded size."""

from collections.abc import Callable

import torch
from torch import Tensor

# Fixed for each device type, because kernels can round differently at another batch size.
CPU_BATCH_SIZE = 16
GPU_BATCH_SIZE = 128


def get_batch_size(device: torch.device) -> int:
    """Return the number of images in a forward pass without gradients."""
    return CPU_BATCH_SIZE if device.type == "cpu" else GPU_BATCH_SIZE


def apply_in_batches(network: Callable[[Tensor], Tensor], inputs: Tensor, dim: int = 0) -> Tensor:
    """Apply `network` to any number of inputs along `dim`, in the memory of one batch."""
    batches = inputs.split(get_batch_size(inputs.device), dim)
    return torch.cat([network(batch) for batch in batches], dim)
