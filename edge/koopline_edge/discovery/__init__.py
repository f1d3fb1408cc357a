"""Looks at what a plant's servers offer: to draft a site's sources, and to test them."""
