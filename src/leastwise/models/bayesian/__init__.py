"""Bayesian regression: of amounts by quadrature, and of events and counts by draws."""
