"""Regression on a table has the fields of every table."""

from tf_examples.tasks.shared.tables.config import TableRecipe

RECIPE = TableRecipe
