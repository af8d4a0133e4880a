"""The state that isolates a trial from the other trials in its process."""

import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from learners.engine.checkpoints import Checkpointer, CheckpointStore

type Coroutine[Result] = Generator[None, None, Result]
"""Work that yields wherever another trial can run. It must not yield inside a `with` block that
changes global state, such as `torch.no_grad`."""

MAX_QUEUED_STEPS = 8


class SharedClock:
    """Divides wall time equally among the trials that run concurrently."""

    def __init__(self) -> None:
        self.trial_count = 1
        self._seconds = 0.0
        self._updated_at = time.perf_counter()

    def get_seconds(self) -> float:
        now = time.perf_counter()
        self._seconds += (now - self._updated_at) / self.trial_count
        self._updated_at = now
        return self._seconds

    def set_trial_count(self, trial_count: int) -> None:
        self.get_seconds()
        self.trial_count = max(trial_count, 1)


class TrialContext:
    """A trial's random generators, checkpointer, clock, CUDA stream and CUDA graphs.

    Args:
        stream_index: Must differ among the trials that run concurrently.
    """

    def __init__(
        self, device: torch.device, stream_index: int = 0, clock: SharedClock | None = None
    ) -> None:
        self.device = device
        self.clock = clock or SharedClock()
        self.checkpointer = Checkpointer()
        self.step_count = 0
        self.graphs: list[torch.cuda.CUDAGraph] = []
        self.verified_graph_count = 0
        self.eager_reason: str | None = None
        """Why no step of this trial is captured on a GPU."""
        self.capture_errors: list[str] = []
        is_cuda = device.type == "cuda"
        self.stream = _get_stream(device, stream_index) if is_cuda else None
        self._cuda_generator = torch.Generator(device) if is_cuda else None
        self._cpu_rng_state = torch.Generator().get_state()
        self._queued_steps: deque[torch.cuda.Event] = deque()
        self._started_at = self.clock.get_seconds()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this trial's generators and stream the defaults. All its code must run inside."""
        with ExitStack() as stack:
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.set_rng_state(self._cpu_rng_state)
            if self._cuda_generator is not None:
                default = _get_default_cuda_generator()
                stack.callback(default.graphsafe_set_state, default.graphsafe_get_state())
                default.graphsafe_set_state(self._cuda_generator)
                stack.enter_context(torch.cuda.stream(self.stream))
            yield
            self._cpu_rng_state = torch.get_rng_state()

    def set_seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self._cuda_generator is not None:
            self._cuda_generator.manual_seed(seed)

    def get_rng_states(self) -> dict[str, Tensor]:
        states = {"cpu": torch.get_rng_state()}
        if self._cuda_generator is not None:
            states["cuda"] = self._cuda_generator.get_state()
        return states

    def set_rng_states(self, states: dict[str, Tensor]) -> None:
        torch.set_rng_state(states["cpu"])
        if self._cuda_generator is not None and "cuda" in states:
            self._cuda_generator.set_state(states["cuda"])

    def attach_checkpoint_store(self, store: CheckpointStore) -> None:
        """Resume from the checkpoint in `store`, if any, and save later checkpoints there."""
        self.checkpointer = Checkpointer(store)
        self._started_at -= self.checkpointer.register_state("seconds", self.get_seconds) or 0

    def get_seconds(self) -> float:
        """Return this trial's fraction of the wall time, including that before its checkpoint."""
        return self.clock.get_seconds() - self._started_at

    def finish_step(self) -> Coroutine[None]:
        """Let other trials run, and limit how far the host runs ahead of this trial's stream."""
        self.step_count += 1
        yield
        if self.stream is not None:
            self._queued_steps.append(self.stream.record_event())
            if len(self._queued_steps) > MAX_QUEUED_STEPS:
                oldest = self._queued_steps.popleft()
                while not oldest.query():
                    yield

    def wait_for_device(self) -> Coroutine[None]:
        """Let other trials run until this trial's results can be read without blocking."""
        while self.stream is not None and not self.stream.query():
            yield

    @property
    def supports_graphs(self) -> bool:
        return self.stream is not None

    @cached_property
    def graph_pool(self) -> Any:
        """The memory pool that this trial's graphs share, because they never run concurrently."""
        return torch.cuda.graph_pool_handle()

    def release_graphs(self) -> None:
        """Destroy all graphs together: destroying one frees the stream's cuBLAS workspace."""
        if self.stream is not None:
            self.stream.synchronize()
        while self.graphs:
            self.graphs.pop().reset()
        vars(self).pop("graph_pool", None)

    def close(self) -> None:
        """Free the trial's device memory."""
        self.release_graphs()
        self.checkpointer = Checkpointer()  # Its state getters refer to the trial's tensors.

    def describe_execution(self) -> str:
        """Return how the steps ran, and the reason if a GPU ran any of them eagerly."""
        reason = self.eager_reason or "; ".join(self.capture_errors)
        if self.supports_graphs and reason:
            return f"eager: {reason}"
        return "CUDA graph" if self.verified_graph_count else "eager"


@cache
def _get_stream(device: torch.device, stream_index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _get_default_cuda_generator() -> torch.Generator:
    device_index = torch.cuda.current_device()  # Initializes CUDA, which creates the generators.
    return torch.cuda.default_generators[device_index]
