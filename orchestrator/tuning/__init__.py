"""Tunes hyperparameters with Optuna."""
