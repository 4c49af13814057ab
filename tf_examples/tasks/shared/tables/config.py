"""The recipe that the tasks on a table extend."""

from __future__ import annotations

from pydantic import Field

from tf_examples.config.recipe import Recipe
from tf_examples.data.tables.settings import TableData


class TableRecipe(Recipe):
    """The recipe of a task on a table."""

    data: TableData = Field(default_factory=TableData)
    """Where the table is, and what its columns are."""
