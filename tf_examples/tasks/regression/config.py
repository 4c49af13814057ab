"""Regression on the caller's own data needs only the common fields."""

from tf_examples.config.recipe import Recipe

RECIPE = Recipe
