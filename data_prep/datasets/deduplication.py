"""Detects exact duplicates, and near-duplicates such as resized or re-encoded images.

Near-duplicates are detected by their high-frequency content, because all X-rays or all retinas
share their low-frequency content. To avoid comparing all pairs, each image gets a signature of
random hyperplane signs (Charikar, STOC 2002). The signatures are sorted by several random keys,
and each is compared with its neighbors.
"""

from dataclasses import asdict, dataclass

import cv2
import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from data_prep.cache import load_memmap, load_or_compute_array
from data_prep.hashing import compute_digest
from data_prep.preprocessing.image_store import compute_image_hashes
from data_prep.seeding import create_rng

DESCRIPTOR_IMAGE_SIZE = 32
DESCRIPTOR_DIM = DESCRIPTOR_IMAGE_SIZE**2
MIN_CORRELATIONS = (0.95, 0.9)  # Of the high-pass descriptor and the edge-suppressed descriptor.
SIGNATURE_BITS = 256
MAX_HAMMING_DISTANCE = 56  # At a correlation of 0.9, about 37 bits differ.
SORT_KEY_COUNT = 24
NEIGHBOR_COUNT = 4
DESCRIPTOR_BATCH_SIZE = 512


@dataclass(frozen=True)
class ImageStoreView:
    """The image channels of a store, without the mask channel."""

    store: str
    channels: int

    @property
    def pixels(self) -> np.ndarray:
        return load_memmap(self.store)[..., : self.channels]

    @property
    def hashes(self) -> np.ndarray:
        return compute_image_hashes(self.store, self.channels)


def group_exact_duplicates(view: ImageStoreView) -> np.ndarray:
    """Return a group index for each row. Rows with identical pixels share a group."""
    return np.asarray(pd.factorize(view.hashes)[0])


def group_near_duplicates(*views: ImageStoreView) -> np.ndarray:
    """Return a group index for each row of the concatenated views. Duplicates share a group."""

    def compute_groups() -> np.ndarray:
        hashes = np.concatenate([view.hashes for view in views])
        _, unique_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        images = [image for view in views for image in view.pixels]
        pairs = _find_near_duplicate_pairs([images[row] for row in unique_rows])
        return np.asarray(find_connected_components(len(unique_rows), *pairs)[inverse])

    digest = compute_digest(MIN_CORRELATIONS, list(map(asdict, views)))
    return load_or_compute_array(f"copies/{digest}.npy", compute_groups)


def find_connected_components(
    node_count: int, first_nodes: np.ndarray, second_nodes: np.ndarray
) -> np.ndarray:
    """Return each node's component index in the undirected graph with these edge endpoints."""
    adjacency = coo_array(
        (np.ones(len(first_nodes)), (first_nodes, second_nodes)), shape=(node_count, node_count)
    )
    return np.asarray(connected_components(adjacency, directed=False)[1])


def _find_near_duplicate_pairs(images: list[np.ndarray]) -> np.ndarray:
    """Return indices into `images` of shape (2, pair_count)."""
    rng = create_rng("copies")
    pairs = _find_candidate_pairs(_compute_signatures(images, rng), rng)
    is_confirmed = np.zeros(pairs.shape[1], bool)
    for start in range(0, len(is_confirmed), DESCRIPTOR_BATCH_SIZE):
        batch = slice(start, start + DESCRIPTOR_BATCH_SIZE)
        first = _compute_descriptors([images[index] for index in pairs[0, batch]])
        second = _compute_descriptors([images[index] for index in pairs[1, batch]])
        is_confirmed[batch] = (np.vecdot(first, second) >= MIN_CORRELATIONS).all(1)
    return np.asarray(pairs[:, is_confirmed])


def _compute_signatures(images: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return packed bits of shape (image_count, SIGNATURE_BITS // 8)."""
    hyperplanes = rng.standard_normal((DESCRIPTOR_DIM, SIGNATURE_BITS), np.float32)
    signatures = []
    for start in range(0, len(images), DESCRIPTOR_BATCH_SIZE):
        descriptors = _compute_descriptors(images[start : start + DESCRIPTOR_BATCH_SIZE])
        signatures.append(np.packbits(descriptors[:, 1] @ hyperplanes > 0, axis=1))
    return np.concatenate(signatures)


def _find_candidate_pairs(signatures: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the (2, pair_count) neighbors in any sort order whose Hamming distance is small."""
    pairs = []
    for _ in range(SORT_KEY_COUNT):
        keys = signatures.take(rng.choice(signatures.shape[1], 8, replace=False), axis=1)
        order = keys.view(np.uint64).ravel().argsort(kind="stable")
        words = signatures[order].view(np.uint64)
        for offset in range(1, NEIGHBOR_COUNT + 1):
            distances = np.bitwise_count(words[offset:] ^ words[:-offset]).sum(1)
            indices = np.flatnonzero(distances <= MAX_HAMMING_DISTANCE)
            pairs.append(np.sort([order[indices], order[indices + offset]], axis=0))
    return np.unique(np.concatenate(pairs, axis=1), axis=1)


def _compute_descriptors(images: list[np.ndarray]) -> np.ndarray:
    """Return unit vectors of shape (image_count, 2, DESCRIPTOR_DIM).

    The first is the high-pass filtered image. The second also suppresses strong edges: the rim of
    a fundus would dominate its vessels, so that all fundus images would correlate.
    """
    high_pass = np.empty((len(images), DESCRIPTOR_DIM), np.float32)
    edge_strength = np.empty_like(high_pass)
    size = (DESCRIPTOR_IMAGE_SIZE, DESCRIPTOR_IMAGE_SIZE)
    for row, image in enumerate(images):
        channel = image[..., image.shape[2] // 2].astype(np.float32)  # Green in an RGB image.
        residual = cv2.resize(channel, size, interpolation=cv2.INTER_AREA)
        for _ in range(2):
            residual -= cv2.blur(residual, (3, 3))
        high_pass[row] = residual.ravel()
        edge_strength[row] = cv2.blur(abs(residual), (3, 3)).ravel()
    median_strength = np.sort(edge_strength)[:, DESCRIPTOR_DIM // 2, None].clip(0.05)
    edge_suppressed = high_pass / (1 + (edge_strength / median_strength) ** 2)
    descriptors = np.stack([high_pass, edge_suppressed], axis=1)
    norms = np.sqrt(np.vecdot(descriptors, descriptors))
    return np.asarray(descriptors / norms[..., None].clip(0.1))
