"""The line file (what the line is) and the site file (where it runs)."""
