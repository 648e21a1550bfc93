"""Reinforcement learning from logged transitions."""
