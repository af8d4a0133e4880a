"""Preprocessed datasets and their splits."""
