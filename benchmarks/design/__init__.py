"""Robust design: the synthetic instances, and two textbook experiments."""
