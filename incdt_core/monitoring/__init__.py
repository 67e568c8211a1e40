"""Watching a model over time: its learning curve, drift in its input, and the gate before a promotion."""
