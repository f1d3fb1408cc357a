"""Accuracy on public data, beside peers fitted to the same rows."""
