"""Labelled rows, and the samples of raw rows that a model keeps."""
