"""Generalised linear models: what they share, and a file for each family."""
