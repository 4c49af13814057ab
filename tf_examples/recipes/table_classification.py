"""Classification on a table has the fields of every table."""

from .tables import TableRecipe

RECIPE = TableRecipe
