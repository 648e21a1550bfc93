"""Passes on a Dask cluster: starting or reaching one, checking its workers, and outliving its faults."""
