"""Times the product beside its peers: python -m benchmarks [--device cuda] [PART]..."""

import argparse

import torch

import orchestrator  # noqa: F401  Sets the libraries' network switches before any is imported.
from benchmarks import gpu, training
from learners.engine.runtime import describe_device

PARTS = ["training", "preparation", "grid"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument(
        "--device", type=torch.device, default="cpu", help="`cuda` times only training"
    )
    options = parser.parse_args()
    parts = options.parts or (PARTS if options.device.type == "cpu" else ["training"])
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}")
    print(f"{describe_device(options.device)}; torch {torch.__version__}; generated images")
    if "training" in parts and options.device.type == "cuda":
        gpu.run_benchmark(options.device)
    elif "training" in parts:
        training.run_benchmark()
    if "preparation" in parts:
        from benchmarks import preparation

        preparation.run_benchmark()
    if "grid" in parts:
        from benchmarks import frozen, orchestration

        frozen.benchmark_cached_episodes()
        overhead = orchestration.measure_trial_overhead()
        peer_overhead = orchestration.measure_default_tune_overhead()
        ratio = peer_overhead / overhead
        print(f"An empty trial with Tune's defaults: {peer_overhead:.2f} s, {ratio:.0f}x ours")
        frozen.benchmark_frozen_grid(overhead, peer_overhead)


if __name__ == "__main__":
    main()
