"""Ensembles of any learners."""
