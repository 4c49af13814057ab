"""The table regression task."""
