"""How good a model's estimates are, beside what a plant has without it."""
