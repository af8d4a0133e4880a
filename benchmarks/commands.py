"""Times `init` and `predict` in subprocesses, on generated datasets at 1x and 10x scale.

Usage: python -m benchmarks.commands
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.orchestration import measure_command
from benchmarks.readers import write_classes, write_masks
from benchmarks.workloads import build_spec
from data_prep.preprocessing.transforms import ImagePreprocessor
from learners.backbones.factory import resolve_backbone
from learners.inference.serialization import ModelMetadata, serialize_model
from learners.precision import select_precision
from learners.trial.runner import build_learner


def write_model(path, learner, backbone, task):
    spec = build_spec(learner, "conv4", select_precision())
    spec = replace(spec, backbone=resolve_backbone(backbone, 128, pretrained=False), task=task)
    metadata = ModelMetadata.from_spec(
        learner, spec, ImagePreprocessor(128, False, True, False), ()
    )
    path.write_bytes(serialize_model(metadata, build_learner(spec, 2)))
    return path


def generate_commands(directory, scale):
    write_classes(dataset_directory := directory / "dataset", 3_000 * scale)
    yield (
        f"init, {3_000 * scale:,} images",
        ["init", dataset_directory / "list.csv", "--out", directory / "a.yaml"],
    )
    write_masks(mask_support := directory / "mask_support", 2 * scale)
    write_masks(queries := directory / "queries", 10 * scale)
    write_classes(class_support := directory / "class_support", 28 * scale)
    for name in ("a", "b"):
        shutil.copytree(queries / "images", queries / "copies" / name)
    for learner, backbone, task, support_directory, query_directory in (
        ("protonet", "densenet121", "classification", class_support / "images", queries / "copies"),
        ("alpnet", "unet", "segmentation", mask_support, queries / "images"),
        ("demons", "unet", "registration", mask_support, queries / "images"),
    ):
        model_path = write_model(directory / learner, learner, backbone, task)
        image_count = len(list(query_directory.glob("**/*.png")))
        output_path = directory / f"by_{learner}"
        command = ["predict", model_path, support_directory, query_directory, "--out", output_path]
        yield f"predict with {learner}, {image_count} images", command


def run_benchmark():
    print("| command | s | MB |\n| --- | --- | --- |")
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            for title, command in generate_commands(Path(directory), scale):
                usage = measure_command(command, SHOTSWEEP_CACHE=f"{directory}/cache")
                print(f"| {title} | {usage.seconds:.1f} | {usage.peak_memory_mb:,} |", flush=True)


if __name__ == "__main__":
    run_benchmark()
