"""Metrics in NumPy only, so that reporting does not import torch."""
