"""Runs a step eagerly once, then as a CUDA graph that has reproduced an eager step."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from learners.engine.context import TrialContext

MIN_CAPTURED_STEPS = 8  # Capture and verification cost about three eager steps.
# Deterministic steps agree exactly. This allows for kernels that accumulate with atomics.
MAX_RELATIVE_ERROR = 1e-3


class Step(Protocol):
    def compute(self) -> Tensor:
        """Run the step. It can read only device tensors whose addresses do not change."""

    def get_mutable_tensors(self) -> list[Tensor]:
        """Return the tensors that `compute` modifies in place."""


class CaptureError(RuntimeError):
    """A graph does not reproduce its step."""


@dataclass(frozen=True)
class _Snapshot:
    tensors: list[Tensor]
    rng_states: dict[str, Tensor]

    @classmethod
    def take(cls, step: Step, context: TrialContext) -> "_Snapshot":
        tensors = [tensor.detach().clone() for tensor in step.get_mutable_tensors()]
        return cls(tensors, context.get_rng_states())

    @torch.no_grad()
    def restore(self, step: Step, context: TrialContext) -> None:
        for tensor, saved in zip(step.get_mutable_tensors(), self.tensors, strict=True):
            tensor.copy_(saved)
        context.set_rng_states(self.rng_states)


class StepRunner:
    """Runs one `Step` repeatedly, with the same results whether or not it is captured.

    Args:
        expected_call_count: A step that runs only a few times is not captured.
    """

    def __init__(self, context: TrialContext, expected_call_count: int) -> None:
        self._context = context
        is_eligible = context.supports_graphs and not context.eager_reason
        self._should_capture = is_eligible and expected_call_count >= MIN_CAPTURED_STEPS
        self._is_warm = False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._graph_output = torch.empty(0)

    def run(self, step: Step) -> Tensor:
        if self._graph is not None:
            self._graph.replay()
            return self._graph_output.clone()
        if self._should_capture and self._is_warm:
            self._should_capture = False
            return self._capture_and_verify(step)
        self._is_warm = True  # The first call creates optimizer state and library workspaces.
        return step.compute()

    def _capture_and_verify(self, step: Step) -> Tensor:
        """Run the step eagerly, then as a graph from the same state. Keep the eager result."""
        context = self._context
        initial = _Snapshot.take(step, context)
        expected_output = step.compute()
        expected = _Snapshot.take(step, context)
        addresses = _get_addresses(step)
        torch.cuda.empty_cache()  # The graph's pool cannot reuse the eager step's memory.
        try:
            graph = self._capture(step)
            if _get_addresses(step) != addresses:
                raise CaptureError("the step replaces a parameter or buffer instead of updating it")
            initial.restore(step, context)
            graph.replay()
            zeros = [torch.zeros_like(expected_output)]
            _check_agreement("output", [self._graph_output], [expected_output], zeros)
            _check_agreement(
                "update", step.get_mutable_tensors(), expected.tensors, initial.tensors
            )
            self._graph = graph
            context.verified_graph_count += 1
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError) and context.clock.trial_count > 1:
                raise  # A smaller group is faster than eager execution.
            cause = str(error).strip().partition("\n")[0]
            context.capture_errors.append(f"capture failed with {type(error).__name__}: {cause}")
        expected.restore(step, context)
        return expected_output

    def _capture(self, step: Step) -> torch.cuda.CUDAGraph:
        # `torch.cuda.graph` would also wait for the streams of all other trials.
        graph = torch.cuda.CUDAGraph()
        self._context.graphs.append(graph)
        graph.capture_begin(pool=self._context.graph_pool)
        with warnings.catch_warnings(action="ignore"):
            # Raise before a synchronizing call, which would invalidate the capture.
            torch.cuda.set_sync_debug_mode("error")
            try:
                self._graph_output = step.compute()
            finally:
                torch.cuda.set_sync_debug_mode("default")
                self._end_capture(graph)
        return graph

    def _end_capture(self, graph: torch.cuda.CUDAGraph) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # torch 2.11 leaves the generator in capture mode until a capture succeeds.
            empty_graph = torch.cuda.CUDAGraph()
            self._context.graphs.append(empty_graph)
            empty_graph.capture_begin()
            empty_graph.capture_end()
            raise


def _get_addresses(step: Step) -> list[int]:
    return [tensor.data_ptr() for tensor in step.get_mutable_tensors()]


@torch.no_grad()
def _check_agreement(
    name: str, actual: Sequence[Tensor], expected: Sequence[Tensor], initial: Sequence[Tensor]
) -> None:
    """Compare the error of `actual` with the distance of `expected` from `initial`."""
    # Scalars are step counters, whose increments would dominate the distance.
    indices = [index for index, tensor in enumerate(expected) if tensor.ndim]
    if not indices:
        return
    error = _compute_distance(actual, expected, indices)
    scale = _compute_distance(expected, initial, indices)
    # A step that diverges eagerly is reported by its caller, whatever the graph computes.
    if math.isfinite(scale) and not error <= MAX_RELATIVE_ERROR * scale:
        raise CaptureError(
            f"the replayed {name} differs from the eager {name} by {error:.3g}, of {scale:.3g}"
        )


def _compute_distance(
    first: Sequence[Tensor], second: Sequence[Tensor], indices: list[int]
) -> float:
    differences = torch._foreach_sub(
        [first[index].float() for index in indices], [second[index].float() for index in indices]
    )
    return torch.nn.utils.get_total_norm(differences).item()
