"""The recipe of classification on a table."""

from tf_examples.tasks.shared.class_weights import ClassWeight
from tf_examples.tasks.shared.tables.config import TableRecipe


class TableClassificationRecipe(TableRecipe):
    """Predicting a class for each row of a table."""

    class_weight: ClassWeight = None
    """How much each class counts in the training loss: `balanced`, or a weight for each class's name."""
