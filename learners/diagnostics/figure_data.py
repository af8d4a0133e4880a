"""Computes the arrays of `figures.npz`, on the worker that has the images.

The keys of the returned dictionaries are stored, and the report reads them by name.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from data_prep.episodes.indices import EpisodeIndices
from data_prep.seeding import create_rng
from learners.data.batch import EpisodeBatch
from learners.data.loaders import EpisodeLoader, load_images
from learners.diagnostics.saliency import compute_grad_cam, compute_guided_gradients
from learners.inference.model import FewShotModel
from learners.methods.base import Learner
from learners.trial.runner import TrialResult

MAX_EMBEDDED_CLASSES = 8
MAX_IMAGES_PER_CLASS = 60
PRINCIPAL_COMPONENT_COUNT = 32
MAX_EXAMPLE_COUNT = 6
EMBEDDING_BATCH_SIZE = 32


def compute_figure_data(
    model: FewShotModel,
    loader: EpisodeLoader,
    store: np.ndarray,
    result: TrialResult,
    *,
    include_images: bool,
) -> dict[str, np.ndarray]:
    if model.learner.task.has_mask_figures:
        return compute_mask_figure_data(
            model.learner, loader, result.episodes, include_images=include_images
        )
    heatmaps = compute_heatmaps(model, store, result, loader.device, include_images=include_images)
    return project_embeddings(model.learner, loader, model.metadata.shots) | heatmaps


def compute_mask_figure_data(
    learner: Learner, loader: EpisodeLoader, test_episodes: EpisodeIndices, *, include_images: bool
) -> dict[str, np.ndarray]:
    """Return the ground truth and the predicted mask of the first test query of each structure."""
    _, first_indices = np.unique(test_episodes.classes[:, 0], return_index=True)
    selected = test_episodes[first_indices[:MAX_EXAMPLE_COUNT]]
    # `test_episodes` contains dataset rows, but the loader takes indices into its pool.
    sample_by_row = np.zeros(loader.pool.row.max() + 1, np.int64)
    sample_by_row[loader.pool.row] = np.arange(len(loader.pool))
    episodes = EpisodeIndices(
        selected.classes.astype(np.int64),
        sample_by_row[selected.support],
        sample_by_row[selected.query[:, :1]],
        selected.answers[:, :1],
        None if selected.unlabelled is None else sample_by_row[selected.unlabelled],
    )
    episode_arrays = []
    for index in range(len(episodes)):
        batch = learner.task.load_batch(loader, episodes[index : index + 1])
        with torch.no_grad():
            episode_arrays.append(learner.task.get_figure_arrays(learner(batch), batch))
    figure_data = {
        name: torch.cat([arrays[name][0] for arrays in episode_arrays]).cpu().numpy()
        for name in episode_arrays[0]
        if include_images or name != "pixels"
    }
    return figure_data | {"structures": episodes.classes[:, 0]}


def project_embeddings(
    learner: Learner, loader: EpisodeLoader, shots: int
) -> dict[str, np.ndarray]:
    """Project test embeddings, and prototypes of `shots` of them, onto principal components."""
    pool = loader.pool
    rng = create_rng("embeddings")
    classes = np.sort(rng.permutation(pool.classes)[:MAX_EMBEDDED_CLASSES])
    class_samples = [rng.permutation(np.flatnonzero(pool.label == label)) for label in classes]
    support_samples = np.stack([np.resize(samples, shots) for samples in class_samples])
    point_samples = np.concatenate([samples[:MAX_IMAGES_PER_CLASS] for samples in class_samples])
    all_samples = np.concatenate([point_samples, support_samples.ravel()])
    support = loader.load_samples(support_samples[None])
    labels = loader.to_device(classes[None])
    feature_batches = []
    with torch.no_grad():
        for start in range(0, len(all_samples), EMBEDDING_BATCH_SIZE):
            query = loader.load_samples(all_samples[None, start : start + EMBEDDING_BATCH_SIZE])
            batch = EpisodeBatch(support, query, labels, labels)
            feature_batches.append(learner.compute_query_features(batch)[0])
    features = torch.cat(feature_batches).cpu()
    points, support_features = features.split([len(point_samples), support_samples.size])
    prototypes = support_features.unflatten(0, support_samples.shape).mean(1)
    center = points.mean(0)
    _, singular_values, components = torch.linalg.svd(points - center, full_matrices=False)
    projection = components[:PRINCIPAL_COMPONENT_COUNT].T
    variances = singular_values.square()
    return {
        "points": ((points - center) @ projection).numpy(),
        "point_classes": pool.label[point_samples],
        "prototypes": ((prototypes - center) @ projection).numpy(),
        "prototype_classes": classes,
        "explained": (variances[:2] / variances.sum().clamp_min(1e-30)).numpy(),
    }


def compute_heatmaps(
    model: FewShotModel,
    store: np.ndarray,
    result: TrialResult,
    device: torch.device,
    *,
    include_images: bool,
) -> dict[str, np.ndarray]:
    """Compute saliency maps for evenly spaced queries of the first test episode."""
    load_rows = partial(load_images, store, device=device)
    episodes = result.episodes
    positions = np.linspace(0, episodes.query.shape[1] - 1, MAX_EXAMPLE_COUNT)
    query_indices = np.unique(positions.round().astype(int))
    query_rows = episodes.query[0, query_indices]
    true_ways = episodes.answers[0, query_indices]
    predicted_ways = result.outputs[0, query_indices].argmax(-1)
    classes = episodes.classes[0]
    classify = model.to(device).fit(
        [load_rows(rows) for rows in episodes.support[0]],
        torch.tensor(classes.tolist(), device=device),
        None if episodes.unlabelled is None else load_rows(episodes.unlabelled[0]),
    )

    def compute_margin(images: Tensor) -> Tensor:
        logits = classify(images)
        return logits[range(len(images)), predicted_ways.tolist()] - logits.mean(1)

    query = load_rows(query_rows)
    feature_dim = model.metadata.backbone.width
    heatmaps = compute_grad_cam(compute_margin, query, model.backbone, feature_dim)
    figure_data = {
        "heat": heatmaps.cpu().numpy(),
        "heat_classes": classes[true_ways],
        "heat_called": classes[predicted_ways],
    }
    if include_images:  # Guided gradients reveal the anatomy, so they count as images.
        guided_gradients = compute_guided_gradients(compute_margin, query).sum(1)
        figure_data |= {"pixels": store[query_rows], "guided": guided_gradients.cpu().numpy()}
    return figure_data
