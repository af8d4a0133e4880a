"""Prediction on new image files with saved models."""
