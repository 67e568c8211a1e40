"""Uniform samples of rows, in bounded memory."""
