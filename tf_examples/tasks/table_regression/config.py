"""The recipe of regression on a table."""

from tf_examples.tasks.shared.tables.config import TableRecipe


class TableRegressionRecipe(TableRecipe):
    """Predicting a number for each row of a table."""
