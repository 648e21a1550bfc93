"""Decision trees, and the ensembles that are made of nothing else."""
