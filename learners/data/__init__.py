"""Tensors for episodes."""
