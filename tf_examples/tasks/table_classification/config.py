"""The recipe of classification on a table."""

from tf_examples.tasks.shared.tables.config import TableRecipe


class TableClassificationRecipe(TableRecipe):
    """Predicting a class for each row of a table."""
