"""Writes the predictions of a segmentation or registration model as PNG files."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from data_prep.datasets.dataset import Dataset, prepare_dataset
from data_prep.errors import InputError
from data_prep.filesystem import write_atomically
from data_prep.progress import ProgressCallback
from data_prep.readers.masks import Masks
from learners.engine.runtime import configure_numerics, select_device
from learners.inference.model import FewShotModel
from learners.inference.serialization import NOTICE
from orchestrator.serving.inputs import load_input_batches, load_inputs, require_finite
from orchestrator.serving.mask_predictor import load_original_image, resize_images
from orchestrator.serving.registration import RegistrationPredictor
from orchestrator.serving.segmentation import SegmentationPredictor


@torch.no_grad()
@configure_numerics(select_device())
def predict_masks(
    model: FewShotModel,
    support_directory: Path,
    query_paths: Sequence[str],
    unlabelled_paths: Sequence[str],
    output_directory: Path,
    on_progress: ProgressCallback,
) -> None:
    """Write STRUCTURE/IMAGE.png in `output_directory`, at each query image's original size.

    A registration model also writes IMAGE.png: the first support image, warped onto the query.
    """
    filenames = _get_output_filenames(query_paths)
    learner = model.to(select_device()).learner
    support_set = _prepare_support_set(model, support_directory, on_progress)
    query_batches = load_input_batches(model, query_paths, on_progress)
    unlabelled = (
        load_inputs(model, unlabelled_paths, on_progress)[None] if unlabelled_paths else None
    )
    predictor = (
        RegistrationPredictor(learner, support_set)
        if learner.task.adapts_per_query
        else SegmentationPredictor(learner, support_set, unlabelled)
    )
    outputs = (
        output for batch in query_batches for output in require_finite(predictor.predict(batch))
    )
    for index, (path, output) in enumerate(zip(query_paths, outputs, strict=True)):
        original_size = load_original_image(path, colour=False).shape[-2:]
        resized_output = resize_images(output[None], original_size)[0]
        for subdirectory, image in predictor.render_images(resized_output).items():
            _write_png(output_directory / subdirectory / filenames[index], image)
        on_progress("Predicting masks", index + 1, len(query_paths))
    (output_directory / "NOTICE.txt").write_text(f"{NOTICE}\n")


class _SupportSetReader(Masks):
    def find_default_patient_table(self) -> None:
        """Ignore the default patient table, which can list images outside the support set."""


def _prepare_support_set(
    model: FewShotModel, directory: Path, on_progress: ProgressCallback
) -> Dataset:
    preprocessor = model.metadata.preparation
    reader = _SupportSetReader(
        root=directory,
        image_size=preprocessor.size,
        colour=preprocessor.colour,
        clahe=preprocessor.clahe,
    )
    return prepare_dataset(reader, on_progress)


def _get_output_filenames(query_paths: Sequence[str]) -> list[str]:
    filenames = [f"{Path(path).stem}.png" for path in query_paths]
    path_by_filename: dict[str, str] = {}
    for path, filename in zip(query_paths, filenames, strict=True):
        key = filename.casefold()  # The file system can be case-insensitive.
        if key in path_by_filename:
            raise InputError(
                f"the masks of {path_by_filename[key]} and {path} would both be written to "
                f"{filename}. Rename one of the images."
            )
        path_by_filename[key] = path
    return filenames


def _write_png(path: Path, image: Tensor) -> None:
    pixels = image.movedim(0, -1).squeeze(-1).numpy()
    with write_atomically(path) as temporary_path:
        Image.fromarray(pixels).save(temporary_path, compress_level=1)
