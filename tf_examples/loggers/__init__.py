"""Callbacks that record a run's curves."""
