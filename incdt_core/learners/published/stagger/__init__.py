"""Schlimmer and Granger's STAGGER."""
