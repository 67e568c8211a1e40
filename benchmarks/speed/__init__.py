"""incdt beside each peer, on the same tables in one run."""
