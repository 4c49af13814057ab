"""Predicts each token of a text from the tokens before it, and continues texts."""
