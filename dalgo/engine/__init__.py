"""Partitions and passes as Dask graphs. No other package imports Dask."""
