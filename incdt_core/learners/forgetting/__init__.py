"""Forgetting and calibration, above any learner in rounds.

The learner's own model keeps every row. Beside it, *recent models* are fitted to rows that fade with a half-life. Each
period's rows are scored by all of them before any has learnt those rows, and these scores choose their blend.
"""
