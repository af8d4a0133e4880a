"""The predict command: applies a saved model to new images."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from data_prep.errors import InputError
from data_prep.io.image_discovery import walk_images
from data_prep.progress import ProgressCallback
from data_prep.readers.folders import ClassDirectories
from learners.inference.model import FewShotModel, load_model
from learners.inference.serialization import NOTICE
from learners.plugins import load_plugins
from orchestrator.cli.result import ExitStatus
from orchestrator.console import console
from orchestrator.progress import open_progress_display
from orchestrator.reporting.tables.csv_writer import write_csv
from orchestrator.serving.classification import classify_files
from orchestrator.serving.masks import predict_masks
from orchestrator.serving.model_selection import find_model_run
from orchestrator.tracking.model_registry import MODEL_WEIGHTS, find_registered_run
from orchestrator.tracking.results_directory import ResultsDirectory
from orchestrator.tracking.run_store import RunStore

DEFAULT_CSV_PATH = Path("predictions.csv")
DEFAULT_MASK_DIRECTORY = Path("predictions")


def run_command(options: Namespace) -> ExitStatus:
    load_plugins(options.plugin)
    model = _open_model(options.model, options.trial, options.registered)
    metadata = model.metadata
    query_paths = _list_images(options.images)
    unlabelled_paths = _list_images(options.unlabelled)
    if unlabelled_paths and not metadata.method.unlabelled_count:
        raise InputError(
            f"--unlabelled: the learner {metadata.learner} is not semi-supervised. "
            "Remove the option."
        )
    predicts_masks = model.learner.task.predicts_images
    output_path = _select_output_path(options.out, predicts_masks=predicts_masks)
    console.print(f"Model: {metadata.backbone.name} {metadata.learner}, trial {metadata.trial_id}")
    predict = predict_masks if predicts_masks else _write_classifications
    with open_progress_display() as display:
        predict(
            model,
            options.examples,
            query_paths,
            unlabelled_paths,
            output_path,
            display.update_count,
        )
    console.print(f"Wrote {output_path}. {NOTICE}")
    return ExitStatus.SUCCESS


def _open_model(path: Path, trial: str | None, registered_name: str | None) -> FewShotModel:
    if path.is_file() and not (trial or registered_name):
        return load_model(path)
    store = RunStore(ResultsDirectory.open(path))
    if registered_name:
        run_id = find_registered_run(store, registered_name)
    else:
        run_id = find_model_run(store, trial).run_id
    with store.open_artifact(run_id, MODEL_WEIGHTS) as weights_path:
        return load_model(weights_path)


def _list_images(paths: Sequence[Path]) -> list[str]:
    image_paths = []
    for path in paths:
        matches = [str(path)] if path.is_file() else list(walk_images(path))
        if not matches:
            reason = "contains no images" if path.exists() else "does not exist"
            raise InputError(f"{path} {reason}. Pass an image file or a directory of images.")
        image_paths += matches
    return image_paths


def _select_output_path(requested: Path | None, *, predicts_masks: bool) -> Path:
    """Only a CSV file that `--out` names explicitly may be overwritten."""
    path = requested or (DEFAULT_MASK_DIRECTORY if predicts_masks else DEFAULT_CSV_PATH)
    if path.exists() and (predicts_masks or not requested or path.is_dir()):
        raise InputError(f"{path} already exists. Set another output path with --out.")
    return path


def _write_classifications(
    model: FewShotModel,
    support_directory: Path,
    query_paths: Sequence[str],
    unlabelled_paths: Sequence[str],
    output_path: Path,
    on_progress: ProgressCallback,
) -> None:
    support_table = ClassDirectories(root=support_directory).read_manifest(on_progress).table
    support_paths = support_table.groupby("label")["path"].agg(list).to_dict()
    predictions = classify_files(model, support_paths, query_paths, unlabelled_paths, on_progress)
    write_csv(output_path, [], predictions.to_dict("records"))
    for name, paths in support_paths.items():
        predicted_count = sum(predictions["class"] == name)
        console.print(f"  {name}: {len(paths):,} support images, {predicted_count:,} predictions")
    console.print("The probabilities are not calibrated.")
