"""Crawford's incremental CART."""
