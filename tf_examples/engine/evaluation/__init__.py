"""Scores a split exactly, and chooses the best checkpoint."""
