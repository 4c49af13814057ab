"""The recipe of regression on the caller's own data."""

from tf_examples.config.recipe import Recipe


class RegressionRecipe(Recipe):
    """Regression on data from Python needs only the common fields."""
