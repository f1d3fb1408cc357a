"""Drafts a line file from history files."""
