"""Interleaves several trials in one process. On a GPU, their streams run concurrently."""

import gc
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import torch

from learners.engine.context import Coroutine, SharedClock, TrialContext
from learners.engine.runtime import configure_runtime

type Trial[Result] = Callable[[TrialContext], Coroutine[Result]]

MAX_GROUP_SIZE = 32  # The size of PyTorch's stream pool.
MEASURED_STEP_COUNT = 2  # The second step captures the graph.
USABLE_MEMORY_FRACTION = 0.9


@dataclass(frozen=True)
class Completion[Result]:
    index: int
    """The trial's index in the argument of `run_concurrently`."""
    value: Result | None
    error: Exception | None
    seconds: float
    execution: str
    group_size: int
    """The largest number of trials that ran concurrently, including this one."""


class MemoryMonitor:
    """Measures the GPU memory of the first trial that starts after its construction."""

    def __init__(self, device: torch.device, gpu_fraction: float = 1.0) -> None:
        self._is_cuda = device.type == "cuda"
        self._gpu_fraction = gpu_fraction
        if self._is_cuda:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            self._baseline_bytes = torch.cuda.memory_reserved()

    def estimate_group_size(self, max_group_size: int) -> int:
        """Return how many such trials fit, leaving room for one trial's eager step."""
        if not self._is_cuda:
            return max_group_size
        trial_bytes = max(torch.cuda.max_memory_reserved() - self._baseline_bytes, 1)
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        budget = min(self._gpu_fraction * total_bytes, free_bytes + torch.cuda.memory_reserved())
        usable_bytes = USABLE_MEMORY_FRACTION * budget - self._baseline_bytes
        return max(1, min(int(usable_bytes // trial_bytes) - 1, max_group_size))


class _RunningTrial[Result]:
    def __init__(self, index: int, trial: Trial[Result], context: TrialContext) -> None:
        self.index = index
        self.context = context
        self.group_size = 1
        self._coroutine = self._run(trial)

    def _run(self, trial: Trial[Result]) -> Coroutine[Result]:
        return (yield from trial(self.context))

    def advance(self) -> Completion[Result] | None:
        """Run the trial until it yields. Return its completion if it has ended."""
        context = self.context
        self.group_size = max(self.group_size, context.clock.trial_count)
        value = None
        error = None
        with context.activate():
            try:
                next(self._coroutine)
                return None
            except StopIteration as stop:
                value = stop.value
            except Exception as raised:
                error = raised
            context.close()
        if error:
            traceback.clear_frames(error.__traceback__)  # The frames hold the trial's tensors.
        execution = context.describe_execution()
        return Completion(
            self.index, value, error, context.get_seconds(), execution, self.group_size
        )


def run_concurrently[Result](
    trials: Sequence[Trial[Result]],
    device: torch.device,
    max_group_size: int,
    gpu_fraction: float = 1.0,
) -> Iterator[Completion[Result]]:
    """Run trials of similar memory use, and yield each completion as soon as it is available.

    The first trial runs alone until its memory has been measured. A trial that runs out of memory
    in a group restarts from its checkpoint in a smaller group.

    Args:
        gpu_fraction: The fraction of the GPU's memory that this process can use.
    """
    pending = deque(range(len(trials)))
    running: dict[int, _RunningTrial[Result]] = {}  # By stream index.
    clock = SharedClock()
    monitor: MemoryMonitor | None = MemoryMonitor(device, gpu_fraction)
    group_size = 1
    with configure_runtime(device):
        while pending or running:
            while pending and len(running) < group_size:
                index = pending.popleft()
                stream_index = next(number for number in count() if number not in running)
                context = TrialContext(device, stream_index, clock)
                running[stream_index] = _RunningTrial(index, trials[index], context)
            clock.set_trial_count(len(running))
            for stream_index, trial in list(running.items()):
                completion = trial.advance()
                if completion is None:
                    if monitor and trial.context.step_count >= MEASURED_STEP_COUNT:
                        group_size = monitor.estimate_group_size(max_group_size)
                        monitor = None
                    continue
                del running[stream_index]
                clock.set_trial_count(len(running))
                if is_out_of_memory(completion.error) and completion.group_size > 1:
                    group_size = max(min(len(running), completion.group_size - 1), 1)
                    pending.appendleft(completion.index)
                    gc.collect()
                    torch.cuda.empty_cache()
                else:
                    yield completion


def run_alone[Result](trial: Trial[Result], device: torch.device) -> Result:
    """Run one trial, and return its result or raise its error."""
    context = TrialContext(device)
    with configure_runtime(device), context.activate():
        try:
            coroutine = trial(context)
            while True:
                next(coroutine)
        except StopIteration as stop:
            result: Result = stop.value
            return result
        finally:
            context.close()


def is_out_of_memory(error: Exception | None) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError)
