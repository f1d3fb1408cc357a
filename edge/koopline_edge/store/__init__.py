"""The state folder: one SQLite database, and the models that have been installed."""
