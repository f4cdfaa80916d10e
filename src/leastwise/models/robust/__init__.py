"""Estimates that wild outcomes cannot carry away: Huber's, and quantiles."""
