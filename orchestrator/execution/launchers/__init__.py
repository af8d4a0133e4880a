"""Starts or joins a Ray cluster, and lists its node types."""
