"""Whole trials on a GPU, beside their peers in fp32 and bf16. It needs no Ray or MLflow."""

import gc
from dataclasses import replace

import torch

from benchmarks.peers import Peer, load_peer_episode, time_peer_trial
from benchmarks.workloads import BACKBONES, LEARNERS, build_spec, create_image_data
from learners.diagnostics.timing import time_trial
from learners.engine.runtime import configure_numerics
from learners.precision import select_precision
from learners.trial.runner import build_learner, sample_trial_episodes

GROUP_SIZE = 4
SECONDS_PER_PHASE = 1.0
PEER_SECONDS_PER_PHASE = 0.4
TRIALS_PER_ROW = 50  # The chest grid has 5 shot counts, with a mean of 8.6, and 10 seeds.
MAX_RELATIVE_ERROR = 0.01


def check_peer_agreement(device):
    """Exit unless the peers predict the same logits in fp32, from the same weights."""
    for name in ("protonet", "maml"):
        spec = build_spec(name, "resnet50")
        loader = create_image_data(spec.backbone.image_size, device).test
        episodes = sample_trial_episodes(spec, loader.pool, 1, 0, "test")
        with configure_numerics(device), torch.no_grad():
            learner = build_learner(spec, 2).to(device).eval()
            ours = learner(spec.task_definition.load_batch(loader, episodes))[0]
            peer = Peer(spec, device).compute_logits(
                load_peer_episode(spec, loader), training=False
            )
        peer = -peer.square() if name == "protonet" else peer  # easyfsl does not square distances.
        margins = [logits.diff().flatten() for logits in (ours, peer)]
        error = float((margins[0] - margins[1]).norm() / margins[1].norm())
        print(f"{name}: the logits differ from the peer's by {error:.1e} of their norm")
        if not error < MAX_RELATIVE_ERROR:
            raise SystemExit(f"{name} and its peer compute different functions.")


def run_benchmark(device):
    check_peer_agreement(device)
    print(
        "\n| backbone | learner | fp32 peer, s | bf16 peer, s | ours, s | setup | training | test "
        "| ratio to fp32 | ratio to bf16 | execution |"
    )
    print("|" + " --- |" * 11)
    grid_seconds = torch.zeros(3)
    for backbone in (*BACKBONES, "conv4"):
        for learner in LEARNERS:
            spec = build_spec(learner, backbone, select_precision())
            data = create_image_data(spec.backbone.image_size, device)
            fp32 = time_peer_trial(replace(spec, precision="fp32"), data, PEER_SECONDS_PER_PHASE)
            bf16 = time_peer_trial(replace(spec, precision="bf16"), data, PEER_SECONDS_PER_PHASE)
            gc.collect()
            ours = time_trial(spec, data, GROUP_SIZE, SECONDS_PER_PHASE)
            totals = [timing.total_seconds for timing in (fp32, bf16, ours)]
            if backbone in BACKBONES:
                grid_seconds += TRIALS_PER_ROW * torch.tensor(totals)
            print(
                f"| {backbone} | {learner} | {totals[0]:,.0f} | {totals[1]:,.0f} | {totals[2]:.1f} "
                f"| {ours.setup_seconds:.1f} | {ours.train_seconds:.1f} | {ours.test_seconds:.1f} "
                f"| {totals[0] / totals[2]:.1f} | {totals[1] / totals[2]:.1f} "
                f"| {ours.execution}, group of {ours.group_size} |",
                flush=True,
            )
    fp32_hours, bf16_hours, hours = (grid_seconds / 3600).tolist()
    print(
        f"\nThe 1,000 chest trials, at the cost of 10 shots: {hours:.1f} GPU-hours; "
        f"the peers take {fp32_hours:.0f} in fp32 and {bf16_hours:.0f} in bf16"
    )
