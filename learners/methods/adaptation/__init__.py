"""The inner loop of gradient-based methods."""
