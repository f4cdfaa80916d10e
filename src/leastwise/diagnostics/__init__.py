"""Influence, collinearity, and findings on a model's assumptions."""
