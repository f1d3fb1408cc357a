"""Sparkplug B 3.0 both ways: results as an edge node, and other edge nodes as sources of signals."""
