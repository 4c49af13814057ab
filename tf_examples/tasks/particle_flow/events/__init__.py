"""Collision events: what their columns mean, how they are stored, and the sources that serve them."""
