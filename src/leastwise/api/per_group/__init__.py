"""A model for each group. It is no model itself, since it takes any of them."""
