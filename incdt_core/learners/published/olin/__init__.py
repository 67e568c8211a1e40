"""OLIN and IOLIN: an info-fuzzy network over a window that follows drift."""
