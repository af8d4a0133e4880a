"""Replacements for PyTorch operations, with the same values and derivatives."""
