"""Least squares, logistic and Bayesian fits, each giving a frozen `Fit`; leverages and covariances."""
