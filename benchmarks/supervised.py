"""Regression, SGD, SVMs, networks and naive Bayes."""

WORKLOADS = {}
