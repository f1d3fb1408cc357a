"""Finds where a deviation began: in the pattern of the signals, and back through the network."""
