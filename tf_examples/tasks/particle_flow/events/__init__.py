"""Collision events: the published formats, and a fast simulation that writes one of them."""
