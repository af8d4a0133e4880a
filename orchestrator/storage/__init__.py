"""Transfers cache files, checkpoints and models between nodes that share no file system."""
