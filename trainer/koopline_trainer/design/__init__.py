"""Robust parameter design from an experiment or from plant history. `study.run_study` is the way in."""
