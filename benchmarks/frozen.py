"""Times episodes on cached features, and the full frozen grid, against peer implementations."""

import tempfile
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from easyfsl.datasets import FeaturesDataset
from easyfsl.methods import PrototypicalNetworks
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate
from joblib import cpu_count
from torch.utils.data import DataLoader, Sampler

from benchmarks.orchestration import build_frozen_sweep_command, measure_command
from benchmarks.peers import Peer, load_peer_episode
from benchmarks.workloads import BACKBONES, EPISODE_COUNT, LEARNERS, build_spec, measure_seconds
from data_prep.episodes.pool import SamplePool
from learners.data.loaders import FeatureLoader
from learners.trial.runner import TrialData, run_trial

CPU = torch.device("cpu")
SHOTS = (1, 5, 7, 10, 20)
SEED_COUNT = 10
TUNING_TRIAL_COUNT = 20
TIMED_EPISODE_COUNT = 50


def build_feature_loader(feature_dim, image_count=1059):
    """The default `image_count` is the size of the novel classes of ChestX-ray14."""
    rows = np.arange(image_count)
    features = np.random.default_rng(0).standard_normal((image_count, 1, feature_dim), np.float32)
    features += 0.06 * (rows % 3)[:, None, None]
    pool = SamplePool.from_table(pd.DataFrame({"label": rows % 3, "patient": rows * 7 // 10}))
    return FeatureLoader(pool, CPU, features, rows)


def benchmark_cached_episodes():
    spec = build_spec("protonet", "densenet121", frozen=True)
    loader = build_feature_loader(spec.backbone.width)
    dataset = FeaturesDataset(loader.pool.label.tolist(), loader.values, list("abc"))
    # easyfsl passes `data_source`, which torch no longer accepts.
    with patch.object(Sampler, "__init__", lambda self, data_source: None):
        sampler = TaskSampler(dataset, n_way=2, n_shot=10, n_query=10, n_tasks=EPISODE_COUNT)
    peer_loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
    recalls = {}

    def run_shotsweep(seed):
        result = run_trial(spec, TrialData(None, None, loader, 3), seed)
        recalls["shotsweep"] = result.scores.overall["recall"]

    def run_easyfsl(seed):
        recalls["easyfsl"] = evaluate(PrototypicalNetworks(), peer_loader, "cpu", use_tqdm=False)

    seconds = np.median([measure_seconds(run_shotsweep, seed) for seed in range(5)])
    peer_seconds = np.median([measure_seconds(run_easyfsl, seed) for seed in range(5)])
    print(
        f"1,000 episodes on cached features: easyfsl {peer_seconds:.3f} s, "
        f"shotsweep {seconds:.3f} s, {peer_seconds / seconds:.1f}x; "
        f"recall {recalls['easyfsl']:.3f} and {recalls['shotsweep']:.3f}"
    )


def _count_trials(learner, shots):
    """For shotsweep and the peer alike, a tuning trial counts as one full 5-shot trial."""
    return SEED_COUNT + TUNING_TRIAL_COUNT * (shots == 5 and learner != "protonet")


def _estimate_peer_core_seconds():
    """Return the peer's core-seconds for the grid: on cached features, and in the backbone."""
    episode_seconds = 0
    backbone_seconds = 0
    for backbone in BACKBONES:
        backbone_spec = build_spec("protonet", backbone).backbone
        network = backbone_spec.architecture.build(128, None).eval()
        images = torch.rand(20, 3, 128, 128)
        with torch.no_grad():
            image_seconds = min(measure_seconds(network, images) for _ in range(2)) / len(images)
        loader = build_feature_loader(backbone_spec.width)
        for learner, shots in product(LEARNERS, SHOTS):
            spec = build_spec(learner, backbone, shots=shots, frozen=True)
            episode = load_peer_episode(spec, loader)
            peer = Peer(spec, CPU)
            episode_count = EPISODE_COUNT * _count_trials(learner, shots)
            for run_episode in (peer.test, peer.train) if spec.training else (peer.test,):
                timings = [measure_seconds(run_episode, episode) for _ in range(3)]
                episode_seconds += episode_count * np.median(timings)
                backbone_seconds += episode_count * spec.shape.images * image_seconds
    return episode_seconds, backbone_seconds


def benchmark_frozen_grid(trial_overhead, peer_trial_overhead):
    """Run one seed of `TIMED_EPISODE_COUNT` episodes on an empty cache, and extrapolate."""
    settings = {
        "seeds": 1,
        "tune": "null",
        "train_episodes": TIMED_EPISODE_COUNT,
        "test_episodes": TIMED_EPISODE_COUNT,
    }
    with tempfile.TemporaryDirectory() as results_path, tempfile.TemporaryDirectory() as cache_path:
        command = build_frozen_sweep_command(results_path, 128, settings)
        measured_seconds = measure_command(command, SHOTSWEEP_CACHE=cache_path).seconds
        table = pd.read_csv(Path(results_path, "report/trials.csv"))
    trial_counts = np.array(list(map(_count_trials, table["learner"], table["shots"])))
    trial_seconds = table["train_seconds"] + table["test_seconds"]
    core_count = cpu_count()
    scale = trial_counts * EPISODE_COUNT / TIMED_EPISODE_COUNT
    seconds = measured_seconds + trial_seconds @ (scale - 1) / core_count
    seconds += (trial_counts.sum() - len(table)) * trial_overhead
    torch.set_num_threads(1)
    episode_seconds, backbone_seconds = _estimate_peer_core_seconds()
    peer_cached_seconds = episode_seconds / core_count + trial_counts.sum() * peer_trial_overhead
    peer_seconds = peer_cached_seconds + backbone_seconds / core_count
    print(f"Frozen grid: shotsweep {seconds:,.0f} s ({measured_seconds:.0f} s of it measured)")
    print(f"  peer scripts {peer_seconds:,.0f} s, {peer_seconds / seconds:.0f}x")
    speedup = peer_cached_seconds / seconds
    print(f"  with cached features {peer_cached_seconds:,.0f} s, {speedup:.1f}x", flush=True)
