"""The recipe of Wide & Deep."""

from __future__ import annotations

from pydantic import Field, NonNegativeInt, PositiveInt

from tf_examples.tasks.table_classification.config import TableClassificationRecipe


class ClickPredictionRecipe(TableClassificationRecipe):
    """Classification on a table, with crosses for the wide part and embeddings for the deep part."""

    crosses: list[list[str]] | None = None
    """Lists of columns, for each of which the wide part has a weight for every combination of their values."""
    automatic_crosses: NonNegativeInt = 0
    """Without `crosses`, this many pairs of categorical columns are crossed, those with the fewest values first."""
    cross_buckets: PositiveInt = 10_000
    """The number of buckets into which the combinations of each cross are hashed."""
    embedding_width: PositiveInt = 64
    """The width of each column's embedding in the deep part."""
    embedding_widths: dict[str, PositiveInt] = Field(default_factory=dict)
    """Other widths for some columns."""
