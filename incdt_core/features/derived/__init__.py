"""Chooses derived features, and counts the label statistics behind them. `incdt_schemas.columns.derived` scores them.

A row's own label must never reach its features. So a row is learnt with the statistics of other rows alone, and
samples of learnt rows keep those values beside their cells.
"""
