"""Checks on the `meta` device that a step can be captured as a CUDA graph."""

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SYNCHRONIZING_OPERATORS = {
    "aten::_local_scalar_dense",
    "aten::_linalg_check_errors",
    "aten::equal",
    "aten::nonzero",
}


class UnsafeStepError(AssertionError):
    """Capture would fail, or the graph would replay stale values."""


class HostDataGuard(TorchFunctionMode):
    """Rejects host-to-device copies, which do not reach the dispatcher on the `meta` device."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        is_constructor = func in (torch.tensor, torch.as_tensor) and not torch.is_tensor(args[0])
        if is_constructor or func is Tensor.new_tensor:
            raise UnsafeStepError(f"{func.__name__} copies Python data to the device")
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            indices = args[1] if isinstance(args[1], tuple) else args[1:2]
            for index in indices:
                is_mask = torch.is_tensor(index) and index.dtype == torch.bool
                if is_mask or isinstance(index, list | range | np.ndarray):
                    raise UnsafeStepError("an index is host data or a boolean mask")
        return func(*args, **(kwargs or {}))


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func._schema.name
        if name in SYNCHRONIZING_OPERATORS:
            raise UnsafeStepError(f"{name} synchronizes with the host")
        if func.namespace == "profiler":
            return func(*args, **(kwargs or {}))
        if (kwargs or {}).get("device") == torch.device("cpu") and any(
            torch.is_tensor(value) and value.is_meta for value in args
        ):
            raise UnsafeStepError(f"{name} copies to the host")
        output = func(*args, **(kwargs or {}))
        arguments = tree_leaves((args, kwargs))
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        for value in [*arguments, *tree_leaves(output)]:
            if torch.is_tensor(value) and value.is_cpu and (value.ndim or is_random):
                raise UnsafeStepError(f"{name} uses a host tensor of shape {tuple(value.shape)}")
        self.calls.append(repr([name, *(getattr(value, "shape", value) for value in arguments)]))
        return output


def check_capture_safety(step):
    """After a warm-up, two calls must issue the same operators, and update state in place."""
    step.feed.seek(0)
    try:
        step.compute()
    except RuntimeError as error:
        if "meta" not in str(error):
            raise
        raise UnsafeStepError("the step reads the values of a device tensor") from error
    state = step.get_mutable_tensors()
    recorders = [OperatorRecorder(), OperatorRecorder()]
    for recorder in recorders:
        with HostDataGuard(), recorder:
            step.compute()
    if recorders[0].calls != recorders[1].calls:
        raise UnsafeStepError("two calls issue different operators or scalar arguments")
    if list(map(id, state)) != list(map(id, step.get_mutable_tensors())):
        raise UnsafeStepError("a parameter or buffer is replaced instead of updated")
