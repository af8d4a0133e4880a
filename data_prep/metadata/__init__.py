"""Per-image and per-class metadata."""
