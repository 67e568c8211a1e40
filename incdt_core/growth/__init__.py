"""Growing a binary tree from histograms of its leaves."""
