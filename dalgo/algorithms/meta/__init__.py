"""Models that are built around other models."""
