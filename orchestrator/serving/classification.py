"""Classifies image files with a model and a labeled support set."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch

from data_prep.errors import InputError, format_suggestion
from data_prep.progress import ProgressCallback, ignore_progress
from learners.engine.runtime import configure_numerics, select_device
from learners.inference.model import FewShotModel
from learners.inference.serialization import NOTICE, ModelMetadata
from orchestrator.serving.inputs import load_input_batches, load_inputs, require_finite


def classify_files(
    model: FewShotModel,
    support_paths_by_class: Mapping[str, Sequence[str]],
    query_paths: Sequence[str],
    unlabelled_paths: Sequence[str] = (),
    on_progress: ProgressCallback = ignore_progress,
) -> pd.DataFrame:
    """Return one row per query image, with its predicted class and class probabilities."""
    device = select_device()
    class_names = list(support_paths_by_class)
    labels = torch.tensor(_get_class_labels(model.metadata, class_names), device=device)
    support_paths = [path for paths in support_paths_by_class.values() for path in paths]
    class_sizes = [len(paths) for paths in support_paths_by_class.values()]
    class_images = load_inputs(model, support_paths, on_progress).split(class_sizes)
    unlabelled = load_inputs(model, unlabelled_paths, on_progress) if unlabelled_paths else None
    query_batches = load_input_batches(model, query_paths, on_progress)
    probability_rows: list[list[float]] = []
    with configure_numerics(device), torch.no_grad():
        classify = model.to(device).fit(class_images, labels, unlabelled)
        for batch in query_batches:
            probability_rows += require_finite(classify(batch)).double().softmax(-1).tolist()
            on_progress("Classifying", len(probability_rows), len(query_paths))
    probabilities = np.array(probability_rows)
    columns = {"image": query_paths, "class": np.array(class_names)[probabilities.argmax(1)]}
    for way, name in enumerate(class_names):
        columns[f"probability_{name}"] = probabilities[:, way]
    return pd.DataFrame(columns).assign(notice=NOTICE)


def _get_class_labels(metadata: ModelMetadata, class_names: list[str]) -> list[int]:
    class_count = len(class_names)
    if class_count < 2:
        raise InputError(
            f"the examples must contain at least 2 classes, but contain {class_count}. "
            "Put each class in a separate subdirectory."
        )
    if metadata.method.has_fixed_ways and class_count != metadata.ways:
        raise InputError(
            f"learner={metadata.learner} was trained with ways={metadata.ways}, but the examples "
            f"contain {class_count} classes. Provide exactly {metadata.ways} classes."
        )
    if not (metadata.method.minibatch_size or metadata.attributes):
        return list(range(class_count))
    for name in class_names:
        if name not in metadata.base_classes:
            raise InputError(
                f"learner={metadata.learner} predicts only the classes of its training dataset, "
                f"which do not include {name!r}. {format_suggestion(name, metadata.base_classes)}"
            )
    return [metadata.base_classes.index(name) for name in class_names]
