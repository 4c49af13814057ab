"""Recipe fields of Wide & Deep."""

from __future__ import annotations

from pydantic import Field, NonNegativeInt, PositiveInt

from tf_examples.tasks.shared.tables.config import TableRecipe


class ClickRecipe(TableRecipe):
    # Lists of columns. By default, pairs of the categorical columns with the fewest values, up to `automatic_crosses`.
    crosses: list[list[str]] | None = None
    automatic_crosses: NonNegativeInt = 0
    cross_buckets: PositiveInt = 10_000
    embedding_width: PositiveInt = 64
    embedding_widths: dict[str, PositiveInt] = Field(default_factory=dict)


RECIPE = ClickRecipe
