"""Trees and ensembles."""

WORKLOADS = {}
