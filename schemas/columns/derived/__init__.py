"""Derived features: what each is, and its value in a row that is scored. `incdt_core.features.derived` learns them."""
