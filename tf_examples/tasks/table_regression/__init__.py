"""Predicts a number for each row of a table."""
