"""`adaptive`, the learner for drift, and the arena of nodes that it shares with `hat`, `efdt`, `cvfdt` and `id4`."""
