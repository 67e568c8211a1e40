"""Pools of trees that follow drift by random mutation, after Piël's "Incremental Tree Induction" (2007)."""
