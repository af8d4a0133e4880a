"""Whole trials of trained methods on a CPU, beside their peers. It needs no Ray or MLflow.

Each measurement runs in a new process with one thread while all cores are busy, as in a sweep.
"""

import multiprocessing
import resource

import torch
from joblib import cpu_count

from benchmarks.peers import time_peer_trial
from benchmarks.workloads import BACKBONES, build_spec, create_image_data, measure_seconds
from learners.diagnostics.flops import count_backbone_operations
from learners.diagnostics.timing import time_trial
from learners.precision import select_precision

CASES = [
    *((learner, "densenet121") for learner in ("maml", "fomaml")),
    *((learner, backbone) for backbone in BACKBONES for learner in ("protonet", "relationnet")),
    *((learner, "conv4") for learner in ("maml", "data_ml")),
]
SECONDS_PER_PHASE = 4
MATRIX_SIZE = 2048


def measure_case(job):
    """Return the `TrialTiming` and the peak memory of the peer, or of ours in a precision."""
    case, implementation = job
    spec = build_spec(*case, "fp32" if implementation == "peer" else implementation)
    data = create_image_data(spec.backbone.image_size, torch.device("cpu"))
    torch.set_num_threads(1)
    if implementation == "peer":
        timing = time_peer_trial(spec, data, SECONDS_PER_PHASE)
    else:
        timing = time_trial(spec, data, 1, SECONDS_PER_PHASE)
    return timing, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def count_training_flops(spec):
    """A pass with its gradient costs 3 forward passes, and 9 with the second derivative."""
    support_count = spec.shape.ways * spec.shape.shots
    inner_passes = 3 * max(spec.method.adaptation_steps - 1, 0) * spec.method.inner_loop_cost
    image_passes = inner_passes * support_count + 3 * spec.shape.images
    return (
        2 * count_backbone_operations(spec.backbone) * image_passes * spec.training.train_episodes
    )


def measure_peak_flops(precision):
    torch.set_num_threads(1)
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    matrix = matrix.bfloat16() if precision == "bf16" else matrix
    return 2 * MATRIX_SIZE**3 / min(measure_seconds(torch.mm, matrix, matrix) for _ in range(5))


def run_benchmark():
    precision = select_precision()
    specs = {case: build_spec(*case) for case in CASES}
    peak_flops = measure_peak_flops(precision)
    print(f"Matrix products peak at {peak_flops / 1e9:.0f} GFLOP/s in {precision}")
    implementations = list(dict.fromkeys(["peer", precision, "fp32"]))
    jobs = [(case, implementation) for case in CASES for implementation in implementations]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "timm"])
    print(f"\n| work | peer s | {precision} s | ratio | ratio in fp32 | GB, peer | GB | of peak |")
    print("|" + " --- |" * 8)
    with context.Pool(cpu_count(), maxtasksperchild=1) as pool:
        results = pool.imap(measure_case, jobs)
        for case, spec in specs.items():
            measured = {implementation: next(results) for implementation in implementations}
            peer, peer_bytes = measured["peer"]
            ours, our_bytes = measured[precision]
            print(
                f"| {', '.join(case)} | {peer.total_seconds:,.0f} | {ours.total_seconds:,.0f} "
                f"| {peer.total_seconds / ours.total_seconds:.1f} "
                f"| {peer.total_seconds / measured['fp32'][0].total_seconds:.1f} "
                f"| {peer_bytes / 1e9:.1f} | {our_bytes / 1e9:.1f} "
                f"| {count_training_flops(spec) / ours.train_seconds / peak_flops:.0%} |",
                flush=True,
            )
