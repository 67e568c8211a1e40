"""`hoeffding`, the default learner, and the tree of histograms that it shares with `vfdt` and `iadem`."""
