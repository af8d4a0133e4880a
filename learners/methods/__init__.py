"""Few-shot methods. Each module registers a `Method`, whose `build` returns a `Learner`."""

from learners.methods.base import METHODS, EmbeddingLearner, Learner, Method

__all__ = ["METHODS", "EmbeddingLearner", "Learner", "Method"]
