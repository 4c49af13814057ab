"""Finds the span of a passage that answers a question. A long passage is read in overlapping windows."""
