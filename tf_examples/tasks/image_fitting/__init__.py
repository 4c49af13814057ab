"""Learns one image as a function from a point to its colour."""
