"""Replaces operations in any network with faster ones that have the same values and derivatives."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from learners.kernels import attention, piecewise
from learners.kernels.batch_norm import SupportBatchNorm, apply_stored_batch_norm
from learners.kernels.convolution import convolve, convolve_if_depthwise
from learners.kernels.group_norm import group_norm

Replacements = dict[Callable[..., Any], Callable[..., Any]]

CPU_FIRST_ORDER: Replacements = {
    torch.conv2d: convolve_if_depthwise,
    functional.scaled_dot_product_attention: attention.attend_if_short,
    functional.adaptive_avg_pool2d: piecewise.average_pool,
    functional.group_norm: group_norm,
}
SECOND_ORDER: Replacements = CPU_FIRST_ORDER | {
    torch.conv2d: convolve,
    functional.scaled_dot_product_attention: attention.attend,
    functional.batch_norm: apply_stored_batch_norm,
    functional.group_norm: functional.group_norm,
    functional.relu: piecewise.relu,
    functional.hardtanh: piecewise.hardtanh,
    functional.max_pool2d: piecewise.max_pool,
    torch.cat: piecewise.concatenate,
}


_is_selected = ContextVar("is_selected", default=False)
_is_disabled = ContextVar("is_disabled", default=False)


@contextmanager
def override_kernels(
    device: torch.device, *, statistics_from: int | None = None, second_order: bool = False
) -> Iterator[None]:
    """With `statistics_from` set, BatchNorm takes its statistics from that many leading images
    (the support), and updates no buffer."""
    replacements = {} if _is_disabled.get() else _select_replacements(device, second_order)
    mode = (
        _OverrideMode(replacements, statistics_from)
        if replacements or statistics_from
        else nullcontext()
    )
    # Fused attention has no second derivative.
    with (
        _set_flag(_is_selected),
        mode,
        sdpa_kernel(SDPBackend.MATH) if second_order else nullcontext(),
    ):
        yield


def _select_replacements(device: torch.device, second_order: bool) -> Replacements:
    if not torch.is_grad_enabled():
        return {}
    if second_order:
        return SECOND_ORDER
    return CPU_FIRST_ORDER if device.type == "cpu" else {}


def apply_default_kernels(device: torch.device) -> AbstractContextManager[None]:
    """Select the first-order kernels, unless the caller has selected kernels."""
    return nullcontext() if _is_selected.get() else override_kernels(device)


def disable_kernel_overrides() -> AbstractContextManager[None]:
    """Use PyTorch's operations, to count them or to compare with them."""
    return _set_flag(_is_disabled)


@contextmanager
def _set_flag(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


class _OverrideMode(TorchFunctionMode):
    def __init__(self, replacements: Replacements, statistics_from: int | None) -> None:
        super().__init__()
        self.replacements = replacements
        self.statistics_from = statistics_from

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.batch_norm and self.statistics_from is not None:
            affine = kwargs["weight"], kwargs["bias"]
            return SupportBatchNorm.apply(args[0], *affine, self.statistics_from, kwargs["eps"])
        return self.replacements.get(func, func)(*args, **(kwargs or {}))
