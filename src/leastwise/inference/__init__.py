"""Tests, effects, predictions, comparison and validation, from a `Fit` and at most a few more passes."""
