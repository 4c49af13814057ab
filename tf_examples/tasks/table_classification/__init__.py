"""Predicts a class for each row of a table."""
