"""Boosted trees. They grow on a bounded pool of rows, and the gradients of all rows correct them."""
