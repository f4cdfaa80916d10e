"""The lasso, ridge regression, and the elastic net between them."""
