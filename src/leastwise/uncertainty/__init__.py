"""The errors of estimates: classical, sandwich and posterior."""
