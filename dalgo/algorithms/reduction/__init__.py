"""Reduction to fewer columns."""
