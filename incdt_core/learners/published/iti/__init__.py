"""Utgoff, Berkman and Clouse's ITI: a tree that is revised until it is the one that its rows would give afresh."""
