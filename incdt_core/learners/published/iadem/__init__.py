"""IADEM: a tree that grows by intervals, and knows a bound on its own error."""
