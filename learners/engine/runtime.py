"""Device selection, and the process-wide settings that affect results or speed."""

import ctypes
import platform
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"


@contextmanager
def configure_runtime(device: torch.device) -> Iterator[None]:
    """Apply the settings that trials and feature extraction run under."""
    with configure_numerics(device), _retain_freed_memory():
        yield


@contextmanager
def configure_numerics(device: torch.device) -> Iterator[None]:
    """On a GPU, select deterministic kernels, and IEEE arithmetic instead of TF32."""
    if device.type != "cuda":
        yield
        return
    backends = torch.backends
    settings: list[tuple[object, str, object]] = [
        (backends.cudnn, "deterministic", True),
        (backends.cudnn, "benchmark", False),
        (backends.cudnn, "allow_tf32", False),
        (backends.cuda.matmul, "allow_tf32", False),
        (torch.utils.deterministic, "fill_uninitialized_memory", False),
    ]
    # Since torch 2.14, some eager operators compile kernels, which requires gcc and Python.h.
    if native := getattr(backends, "python_native", None):
        settings += [(getattr(native, name), "enabled", False) for name in native.available_dsls]
    with ExitStack() as stack:
        for owner, name, value in settings:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        torch.set_deterministic_debug_mode("warn")
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*deterministic")
        warnings.filterwarnings("ignore", ".*capturable=True")
        yield


@contextmanager
def _retain_freed_memory() -> Iterator[None]:
    """Keep freed activations in the heap. glibc would unmap them, then fault them in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.malloc_trim(0)
