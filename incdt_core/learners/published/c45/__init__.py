"""C4.5 as Weka's J48 does it, on rows held in memory. `fitting.grow_c45` is the way in."""
