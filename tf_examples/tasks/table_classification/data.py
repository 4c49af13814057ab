"""Tables whose label is a class. The reading is shared, in `tasks/shared/tables/data.py`."""

from __future__ import annotations

from tf_examples.tasks.definition import Context, TaskData
from tf_examples.tasks.shared.tables.config import TableRecipe
from tf_examples.tasks.shared.tables.data import TableMetadata, load_tables


def load_data(recipe: TableRecipe, context: Context) -> TaskData[TableMetadata]:
    """Read and encode both splits."""
    return load_tables(recipe, context, classify=True)
