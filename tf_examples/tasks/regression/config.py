"""The recipe of any Keras losses on the caller's own data."""

from tf_examples.config.recipe import Recipe
from tf_examples.tasks.shared.class_weights import ClassWeight


class RegressionRecipe(Recipe):
    """Any Keras losses, on data from Python."""

    class_weight: ClassWeight = None
    """How much each class counts in the training loss: `balanced`, or a weight for each class's index."""
