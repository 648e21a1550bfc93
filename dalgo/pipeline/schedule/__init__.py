"""Runs that a clock starts: periods, the scheduler and backfills."""
