"""The init command: summarizes a dataset and writes a sweep file with feasible episodes."""

import io
import json
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.table import Table
from ruamel.yaml import YAML

from data_prep.datasets.dataset import Dataset, prepare_dataset
from data_prep.datasets.splits import get_novel_classes
from data_prep.episodes.indices import EpisodeShape
from data_prep.errors import InputError
from data_prep.readers.detection import detect_dataset_config
from orchestrator.cli.result import ExitStatus
from orchestrator.config.json_schema import build_json_schema
from orchestrator.config.loader import apply_overrides, build_reader
from orchestrator.config.schema import derive_sweep_name
from orchestrator.console import console, format_command
from orchestrator.planning.data_splits import ExperimentSplits
from orchestrator.progress import open_progress_display

SHOT_CANDIDATES = (1, 2, 3, 5, 10, 20)
QUERY_CANDIDATES = (10, 5, 3, 2, 1)
TARGET_SHOTS = 5
MAX_WAYS = 5
MAX_PRINTED_CLASSES = 40
SCHEMA_FILE = "sweep.schema.json"


@dataclass(frozen=True)
class _FeasibleEpisodes:
    ways: int
    queries: int
    shots: list[int]


def run_command(options: Namespace) -> ExitStatus:
    sweep_path = options.out
    if sweep_path.exists():
        raise InputError(f"{sweep_path} already exists. Set another output file with --out.")
    dataset_config = apply_overrides(detect_dataset_config(options.data), options.overrides)
    settings = ", ".join(f"{key}: {value}" for key, value in dataset_config.items())
    console.print(f"Detected settings: {settings}")
    dataset = _load_dataset(dataset_config)
    _print_dataset_summary(dataset)
    episodes = _find_feasible_episodes(dataset)
    console.print(
        f"\nFeasible shots with {episodes.ways} ways and {episodes.queries} queries: "
        f"{', '.join(map(str, episodes.shots))}."
    )
    _write_sweep_file(sweep_path, dataset_config, _build_experiment(dataset, episodes))
    console.print(f"Wrote {sweep_path}. Run it with: {format_command('sweep', sweep_path)}")
    return ExitStatus.SUCCESS


def _load_dataset(dataset_config: dict[str, Any]) -> Dataset:
    with open_progress_display() as display:
        try:
            return prepare_dataset(build_reader(dataset_config, ""), display.update_count)
        except InputError as error:
            raise InputError(
                f"{error}\nIf a detected setting is wrong, override it with --set KEY=VALUE."
            ) from error


def _print_dataset_summary(dataset: Dataset) -> None:
    class_sizes = dataset.table.groupby("label")["patient"].agg(["size", "nunique"])
    novel_labels = get_novel_classes(dataset)
    table = Table("class", "images", "patients", "", box=None)
    for label, image_count, patient_count in class_sizes.head(MAX_PRINTED_CLASSES).itertuples():
        role = "novel" if label in novel_labels else ""
        table.add_row(dataset.class_names[label], f"{image_count:,}", f"{patient_count:,}", role)
    console.print("", table, "")
    console.print(
        f"{len(dataset.table):,} images of {dataset.table['patient'].nunique():,} patients in "
        f"{len(class_sizes):,} classes. Near-duplicate groups: {dataset.duplicate_group_count:,}."
    )
    for exclusion in dataset.exclusions:
        if exclusion.images:
            console.print(f"Excluded images: {exclusion.images:,} ({exclusion.reason}).")
    for caveat in dataset.caveats:
        console.print(caveat)


def _select_ways(dataset: Dataset, test_class_count: int) -> int:
    if dataset.has_masks:
        return 1
    prefers_two_ways = get_novel_classes(dataset) or dataset.normal is not None
    if prefers_two_ways and test_class_count < 2 * MAX_WAYS:
        return 2
    return max(min(test_class_count, MAX_WAYS), 2)


def _find_feasible_episodes(dataset: Dataset) -> _FeasibleEpisodes:
    """Choose the largest query count that allows `TARGET_SHOTS`, or else the most shots."""
    splits = ExperimentSplits(dataset, dataset, separate_patients=True, match_on=None)
    ways = _select_ways(dataset, splits.test_rows["label"].nunique())
    candidates = []
    last_error = None
    for queries in QUERY_CANDIDATES:
        feasible_shots = []
        try:
            for shots in SHOT_CANDIDATES:
                splits.build_test_pool(EpisodeShape(ways, shots, queries))
                feasible_shots.append(shots)
        except InputError as error:
            last_error = error
        candidates.append(_FeasibleEpisodes(ways, queries, feasible_shots))
        if TARGET_SHOTS in feasible_shots:
            break
    best = max(candidates, key=lambda candidate: len(candidate.shots))
    if not best.shots:
        raise InputError(
            f"no 1-shot episode is feasible: {last_error}\nSelect the test classes with "
            "--set 'test_classes=[a, b]', or enlarge the test split with --set test_fraction=0.9."
        )
    return best


def _build_experiment(dataset: Dataset, episodes: _FeasibleEpisodes) -> dict[str, Any]:
    experiment = {
        "dataset": "data",
        "backbone": ["densenet121", "mobilenetv2"] if dataset.reader.image_size >= 32 else "conv4",
        "learner": ["protonet", "centroid", "linear"],
        "frozen": True,
        "ways": episodes.ways,
        "shots": episodes.shots,
        "queries": episodes.queries,
        "seeds": 10,
    }
    if dataset.has_masks:
        experiment |= {"task": "segmentation", "backbone": "unet_resnet18", "frozen": False}
        experiment |= {"learner": ["mean_mask", "alpnet"], "seeds": 3, "test_episodes": 50}
        del experiment["ways"]
    return experiment


def _write_sweep_file(
    path: Path, dataset_config: dict[str, Any], experiment: dict[str, Any]
) -> None:
    document = {
        "name": derive_sweep_name(path),
        "datasets": {"data": dataset_config},
        "experiments": {"first": experiment},
    }
    yaml = YAML()
    yaml.default_flow_style = None
    buffer = io.StringIO()
    yaml.dump(document, buffer)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(SCHEMA_FILE).write_text(json.dumps(build_json_schema()), encoding="utf-8")
    schema_comment = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"
    path.write_text(schema_comment + buffer.getvalue(), encoding="utf-8")
