"""Itemsets, experts and Bayesian networks."""

WORKLOADS = {}
