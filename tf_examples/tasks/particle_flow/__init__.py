"""The particle flow task."""
