"""Multiplicative weights: learning from experts, and the games, programs and portfolios that it solves."""
