"""The results directory, and the MLflow runs in it."""
