"""Cross-products, double-double arithmetic and solving. Knows nothing of statistics or tables."""
