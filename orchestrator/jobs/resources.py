"""Estimates of a job's time and memory. They order and place jobs, and change no result."""

from dataclasses import dataclass

from learners.backbones.spec import BackboneSpec
from learners.data.batching import CPU_BATCH_SIZE
from learners.engine.evaluator import MAX_TABLE_BYTES
from learners.trial.spec import TrialSpec

PROCESS_BYTES = 700 << 20
WEIGHT_COPIES = 5  # The cached original, the trial's, gradients and Adam's two moments.


@dataclass(frozen=True)
class CostModel:
    """The seconds of a forward and a backward pass, as a linear function of its size."""

    per_activation_byte: float
    per_parameter: float
    per_frozen_episode: float
    per_trial: float


CPU_COSTS = CostModel(6e-10, 0, 3e-3, 0)  # One core.
# Not measured: derived from an H100's memory bandwidth. `--probe` measures the actual cost.
GPU_COSTS = CostModel(4e-12, 3e-11, 2e-4, 0.5)


@dataclass(frozen=True)
class ResourceEstimate:
    cpu_seconds: float
    gpu_seconds: float | None
    """None for a job that runs on a CPU even where there are GPUs."""
    memory: int
    threads: int
    is_captured: bool = False
    """On a GPU, the job replays CUDA graphs, so several can run concurrently in one process."""
    fills_gpu: bool = False
    """A group of such jobs saturates a GPU, so another process on it would gain nothing."""

    def get_seconds(self, has_gpu: bool) -> float:
        return self.gpu_seconds if has_gpu and self.gpu_seconds is not None else self.cpu_seconds


def estimate_extraction(backbone: BackboneSpec, image_count: int) -> ResourceEstimate:
    activation_bytes = image_count * backbone.activation_bytes / 3  # Without a backward pass.
    batch_bytes = CPU_BATCH_SIZE * backbone.activation_bytes // 4
    return ResourceEstimate(
        cpu_seconds=activation_bytes * CPU_COSTS.per_activation_byte,
        gpu_seconds=activation_bytes * GPU_COSTS.per_activation_byte,
        memory=PROCESS_BYTES + 8 * backbone.parameters + batch_bytes,
        threads=1,
    )


def estimate_trial(spec: TrialSpec) -> ResourceEstimate:
    has_steps = bool(spec.training or spec.method.adaptation_steps)
    is_captured = has_steps and not spec.eager_reason
    return ResourceEstimate(
        cpu_seconds=_estimate_seconds(spec, CPU_COSTS),
        gpu_seconds=_estimate_seconds(spec, GPU_COSTS) if is_captured or not spec.frozen else None,
        memory=PROCESS_BYTES + (0 if spec.frozen else _estimate_tensor_bytes(spec)),
        threads=spec.threads,
        is_captured=is_captured,
        fills_gpu=is_captured and not spec.frozen,
    )


def _estimate_seconds(spec: TrialSpec, costs: CostModel) -> float:
    train_episodes = spec.training.train_episodes if spec.training else 0
    inner_steps = spec.method.adaptation_steps
    if spec.frozen:
        episode_count = train_episodes + spec.test_episodes * (1 + inner_steps) / 50
        return costs.per_trial + episode_count * costs.per_frozen_episode

    def estimate_pass(image_count: int) -> float:
        activation_bytes = image_count * spec.backbone.activation_bytes
        parameter_seconds = spec.backbone.parameters * costs.per_parameter
        return activation_bytes * costs.per_activation_byte + parameter_seconds

    shape = spec.training_shape if spec.training else spec.shape
    adapted_count = (
        shape.queries if spec.task_definition.adapts_per_query else shape.ways * shape.shots
    )
    adaptation = inner_steps * estimate_pass(adapted_count)
    update = estimate_pass(
        spec.method.minibatch_size or shape.images + spec.method.unlabelled_count
    )
    training = update + spec.method.inner_loop_cost * adaptation
    test = adaptation or spec.backbone.activation_bytes * costs.per_activation_byte
    return costs.per_trial + train_episodes * training + spec.test_episodes * test


def _estimate_tensor_bytes(spec: TrialSpec) -> int:
    shape = spec.training_shape if spec.training else spec.shape
    backbone = spec.backbone
    adapts = bool(spec.method.adaptation_steps)
    support_count = shape.ways * shape.shots
    graph_count = spec.method.count_retained_graphs(
        support_count * backbone.get_activation_bytes(spec.precision)
    )
    image_count = (
        spec.method.minibatch_size or support_count * graph_count + shape.ways * shape.queries
    )
    image_count += spec.method.unlabelled_count
    embedded_count = spec.test_episodes * spec.shape.images if backbone.dense and not adapts else 0
    table_bytes = min(embedded_count * backbone.output_bytes, MAX_TABLE_BYTES)
    weight_bytes = 4 * backbone.parameters * (WEIGHT_COPIES + (3 + graph_count if adapts else 0))
    return weight_bytes + max(image_count * backbone.activation_bytes, table_bytes)
