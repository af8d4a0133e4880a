"""Seeds and generators that depend only on their labels. The labels are stored data."""

from typing import Any

import numpy as np

from data_prep.hashing import compute_digest


def derive_seed(*parts: Any) -> int:
    """Return a 32-bit seed that depends only on `parts`."""
    return int(compute_digest(*parts)[:8], 16)


def create_rng(*parts: Any) -> np.random.Generator:
    """Return a generator that depends only on `parts`."""
    return np.random.default_rng(int(compute_digest(*parts), 16))
