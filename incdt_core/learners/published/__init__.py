"""The sixteen reference algorithms from the literature."""
