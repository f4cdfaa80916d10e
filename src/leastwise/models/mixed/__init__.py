"""Models with random terms. The notation is that of Bates and others (2015), J. Statistical Software 67(1)."""
