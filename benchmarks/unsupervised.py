"""Clustering beyond k-means, and reduction."""

WORKLOADS = {}
