"""`koopline demo`: a simulated line, a model trained on it, and the real daemon, all on loopback."""
