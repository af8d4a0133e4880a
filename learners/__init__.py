"""Backbones, methods, the trainer and the evaluator: from episodes and settings to predictions."""
