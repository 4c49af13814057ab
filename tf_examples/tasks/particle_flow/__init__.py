"""Particle flow: a particle, or none, for each track and calorimeter cluster of a collision event."""
