"""Solvers: least squares from cross-products, and Newton's method on top of it. Knows no model."""
