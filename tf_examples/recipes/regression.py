"""Regression on the caller's own data needs only the common fields."""

from .base import Recipe

RECIPE = Recipe
