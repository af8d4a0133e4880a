"""A CPU emulation of CUDA graphs, so that capture, verification and fallback run without a GPU.

Like a CUDA graph, it replays the recorded operators on the recorded memory, and runs no Python
code of the step. It does not emulate streams or the CUDA allocator.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from learners.engine.context import TrialContext
from tests.capture_safety import SYNCHRONIZING_OPERATORS


class EmulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def capture_begin(self, pool=None):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func._schema.name in SYNCHRONIZING_OPERATORS:
            raise RuntimeError("called a synchronizing operation")
        output = func(*args, **(kwargs or {}))
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if not is_view and func.namespace != "profiler":
            self.calls.append(
                (func, *tree_map_only(torch.Tensor, alias, (args, kwargs or {}, output)))
            )
        return output

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, recorded_output in self.calls:
            output = func(*args, **kwargs)
            for target, value in zip(
                tree_leaves(recorded_output), tree_leaves(output), strict=True
            ):
                if torch.is_tensor(target) and target.data_ptr() != value.data_ptr():
                    target.copy_(value)

    def reset(self):
        self.calls.clear()


def alias(tensor):
    """Return a tensor on the same memory, whose shape cannot be changed by later operators."""
    return tensor.new_empty(0).set_(tensor)


def install_emulated_graphs(monkeypatch):
    monkeypatch.setattr(TrialContext, "supports_graphs", True)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", EmulatedGraph)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
