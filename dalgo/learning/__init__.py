"""The estimator contract: feature preparation, metrics and saved models."""
